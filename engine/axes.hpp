// What an op does along the axes of its operands, which it says with its member `axes`. From that the compiler knows
// where it may cut a batch. Along an axis that no rule names, the op is taken to mix all positions. An op without
// the member is judged by its lowering, if it has one, and is never tiled.
#pragma once

#include <cotan/engine/type.hpp>
#include <optional>
#include <vector>

namespace cotan {

/// One axis, as it runs through all the operands of a node.
struct AxisRule {
  enum Kind : std::uint8_t {
    /// Each position of the outputs comes from the same position of the inputs, and in the same way. So the op can be
    /// given any part of the axis, and on several threads at once. An output without the axis does not depend on it.
    keeps,
    /// It comes from a window of positions, in the same way as its neighbours do from theirs.
    slides,
    /// It comes from all the positions before it, or all those after it.
    carries,
    /// No output has the axis, and the results for parts of it can be merged.
    sums,
  };

  /// How the results of `sums` for parts are merged. With `moments`, the outputs are a mean and a biased variance.
  enum Merge : std::uint8_t { add, max, moments };

  /// Position i reads from (i * stride + first) / scale to (i * stride + last) / scale, both rounded down.
  struct Window {
    static constexpr Index endless = Index{1} << 60;

    Index first = 0, last = 0;
    Index stride = 1, scale = 1;

    /// All earlier positions, or all later ones: what a carried state depends on.
    static Window so_far(bool reverse) { return reverse ? Window{0, endless} : Window{-endless, 0}; }
    bool operator==(const Window&) const = default;
  };

  static constexpr int none = -1;

  Kind kind;
  /// Which axis of each operand it is, or `none`.
  std::vector<int> inputs, outputs;
  /// If it slides or carries, one for each input.
  std::vector<Window> windows{};
  Merge merge = add;
};

using AxisRules = std::vector<AxisRule>;

/// For an op whose operands broadcast to one shape. It keeps each axis that all outputs have. With `merge`, it sums
/// over those that none has.
AxisRules broadcast_axes(const Types& inputs, const Types& outputs, std::optional<AxisRule::Merge> merge = {});

/// For an op that keeps the first `count` axes of all its operands. An input of size 1 along one is shared.
AxisRules leading_axes(int count, const Types& inputs, const Types& outputs);

}  // namespace cotan
