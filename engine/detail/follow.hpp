// Following an axis through a graph, by what each op says of it.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail_ {

/// Where a followed axis is in a value. After a reshape it may share an axis with earlier ones, of `outer` positions.
struct AxisPlace {
  int axis = AxisRule::none;
  Index outer = 1;

  bool has_axis() const { return axis != AxisRule::none; }
  /// How many positions it has there, and how often a tensor's memory runs through all of those.
  Index length(const Type& type) const { return type.shape[axis] / outer; }
  Index repeats(const Type& type) const { return element_count(type.shape.slice(0, axis)) * outer; }

  auto operator<=>(const AxisPlace&) const = default;
};

/// How it passes through one node. Each input that has it has a window, whatever the kind.
struct Passage {
  AxisRule::Kind kind;
  std::vector<AxisPlace> inputs, outputs;
  std::vector<AxisRule::Window> windows{};
  AxisRule::Merge merge = AxisRule::add;
};

/// For the axis at `place` in one operand, counted through the inputs and then the outputs. Nothing if the node mixes
/// it.
std::optional<Passage> passage_through(const Graph& graph, const Node& node, std::size_t operand, AxisPlace place);

/// What has become of an axis by the time that it reaches a value.
struct Trail {
  /// As in AxisRule, for the whole way. They are ordered from the strongest promise to the weakest.
  enum Kind : std::uint8_t { absent, keeps, slides, carries, sums, mixes };

  Kind kind = absent;
  AxisPlace place{};
  /// The positions of the first source that each of the value's depends on.
  AxisRule::Window window{};
};

/// The trail at each value, of an axis that the `sources` have. Inputs of the graph that line up with it have it too.
std::vector<Trail> follow(const Graph& graph, std::vector<std::pair<Id, AxisPlace>> sources);

/// Adds an op to work on a part of its axes. It must then give these `outputs`.
Vars add_resized(const Graph& graph, const OpPtr& op, const Vars& inputs, const Types& outputs);

/// The window of an axis of `to` positions that a reshape has made of one of `from`.
AxisRule::Window in_proportion(Index from, Index to);

/// Rounds down, also below zero.
constexpr Index floor_divide(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace cotan::detail_
