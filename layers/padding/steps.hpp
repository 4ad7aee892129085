// Where a value has padding, and what becomes of that in one node. Two axes are followed: the steps, and the samples,
// since each of those has its own length.
#pragma once

#include <cotan/engine/detail/follow.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/elementwise.hpp>
#include <map>

namespace cotan::detail_ {

/// A padded axis of a value.
struct Steps {
  AxisPlace place;
  /// A batch of one sample needs no such axis.
  AxisPlace samples;
  /// The value i64[samples] that says how many of `count` steps are real, or else a mask of them, bool[1, count].
  Id lengths;
  /// After a reshape, each step may be several positions of the axis.
  Index count;

  bool operator==(const Steps&) const = default;
};

/// A value may have several padded axes, as the scores of attention do.
using Padding = std::vector<Steps>;

/// For a value whose first axis counts the samples.
Steps steps_along(int axis, const Var& x, const Var& lengths);

/// How many positions of the axis of x are real, for each sample.
Var lengths_along(const Var& x, const Steps& steps);

/// bool[samples, count]
Var real_steps(const Graph& graph, const Steps& steps);

/// From a table [samples, count] to what broadcasts to `shape`, a shape with these steps.
Var spread(Var table, const Steps& steps, const Shape& shape);

/// True at the elements of x that are real. It broadcasts to x.
Var real_elements(const Var& x, const Padding& padding);

/// x with `value` in its padding.
Var with_padding_of(const Var& x, const Padding& padding, const Term& value);

/// The way of one padded axis of an input through a node. A passage is missing where the node mixes that axis.
struct Way {
  std::size_t input;
  Steps steps;
  std::optional<Passage> along, across;  // the steps, and the samples

  bool keeps_samples() const { return !steps.samples.has_axis() || (across && across->kind == AxisRule::keeps); }
  bool is(AxisRule::Kind kind) const { return along && along->kind == kind; }
};

/// From the padding of each input.
std::vector<Way> ways_through(const Graph& graph, const Node& node, const std::vector<Padding>& inputs);

/// What a sliding window makes of a sequence of n steps: (n * scale + offset) / stride of them, rounded down.
struct Resizing {
  Index scale, offset, stride;
  /// Whether the last of them may read what comes after the sequence.
  bool reads_padding;

  Index of(Index steps) const { return floor_divide(steps * scale + offset, stride); }
};

/// For a way that slides. Nothing if the size of the output has no such form.
std::optional<Resizing> resizing_on(const Graph& graph, const Node& node, const Way& way);

/// Adds the steps that a way leads to, to the padding of each output that has both its axes. An element is real if it
/// is so by every way.
void follow_way(const Graph& graph, const Node& node, const Way& way, std::span<Padding> outputs);

/// Whether the node is a slice of several steps from the first on.
bool cuts_end(const Graph& graph, const Node& node, const std::vector<Way>& ways);

/// A slice that cuts the steps back to as many as they were before, as in a TCN or a U-Net, restores those lengths.
class Crops {
 public:
  struct Crop {
    Steps steps;  // of the slice
    Id like;      // the earlier value
    int axis;     // of its steps
  };

  void note(Id value, const Padding& padding);
  /// What the node may crop back to, from the latest.
  std::vector<Crop> find(const Graph& graph, const Node& node, const std::vector<Way>& ways) const;

 private:
  std::map<Id, Crop> by_lengths_;
};

}  // namespace cotan::detail_
