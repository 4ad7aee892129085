// The ops that exist only to be printed, and the rule that makes them. They never run, and having no == they are never
// taken for constants.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/math/loop.hpp>

namespace cotan::detail {
struct Convolution;
struct Pooling;
}  // namespace cotan::detail

namespace cotan::c {

/// What an exported function returns.
enum Status : std::uint8_t { ok, bad_data, not_finite, bad_call };

struct Printed {
  std::string label;
  Type result;

  std::string name() const { return label; }
  Types setup(const Types&) const { return {result}; }
  static bool has_kernel(const Types&) { return true; }
  static Kernel prepare(Preparation&) {
    return [](const Call&) { fail("it can only be printed"); };
  }
};

/// c[...] = the sum of a[...] * b[...]. Matrix products, convolutions and their gradients are all this.
struct Contraction : Printed {
  /// A size, and the strides in a, b and c. The sum is over the axes along which c does not move.
  struct Axis {
    Index size;
    std::array<Index, 3> strides;
  };

  /// From the outermost.
  std::vector<Axis> axes;
  /// Whether the other axes reach some element of c twice, or never.
  bool overlaps = false;
};

/// A loop with strides that no view has, such as those of windows that overlap.
struct Walk : Printed {
  detail::Loop loop;
};

/// An op that brings its C as text, as a custom op can.
struct Verbatim : Printed {
  std::string body;

  std::string c_code(const Types&) const { return body; }
};

/// Leaves only what the printer knows: what fuses into loops, scans, the ops of a history, and the ops above.
extern const Rewrite lower_for_c;

/// On channels-last images. The padding is written out first, so that no loop has to test for it.
Var lowered(const detail::Convolution& op, const Match& match);
Var lowered(const detail::Pooling& op, const Match& match);

}  // namespace cotan::c
