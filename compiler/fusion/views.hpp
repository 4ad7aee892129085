// A slice, a broadcast, a transpose or a reshape copies nothing if its readers are loops: they read its source with
// strides. This finds those strides, and the views that must be copied all the same.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/compiler/target.hpp>
#include <cotan/ops/math/loop.hpp>
#include <deque>

namespace cotan::detail_ {

/// What fusion can make of a node.
enum class NodeKind : std::uint8_t {
  dead,
  leaf,
  view,
  copy,  ///< a view that some reader needs as a tensor of its own
  map,
  reduction,
  insertion,  ///< of slices that do not overlap, each of which a loop can write in place
  other,
};

/// A view may still turn out to be a copy.
NodeKind kind_of(const Graph& graph, const Node& node, const Target& target);

class Views {
 public:
  Views(const Computation& computation, const std::vector<std::optional<Stage>>& stages, const Target& target);

  NodeKind kind(Id node) const { return kinds_[node]; }

  /// A tensor, and how a loop finds the elements of a value in it.
  struct Source {
    Id tensor;
    Access access;
  };

  /// For a value that is broadcast to `shape`.
  Source source(Id value, const Shape& shape) const;
  /// For the input of a node of the kind `copy`, in the order of its output.
  Source source_of_copy(const Node& node) const;

  /// The tensor that holds exactly the value's elements, perhaps under another shape. Only a value that is a root or an
  /// input of an `other` node is sure to have one.
  Id tensor(Id value) const;

  /// How often loops, other nodes and the caller read a tensor.
  Id reads(Id tensor) const { return reads_[tensor]; }

 private:
  struct View {
    Id tensor;
    Index start;
    Dims strides;  // along the axes of the value
  };

  View view_of(Id value) const;
  bool is_whole(Id value) const;
  void add_view(Id id, const Node& node);
  void need_tensor(Id value);

  Graph graph_;
  std::vector<NodeKind> kinds_;
  std::deque<View> views_;
  std::vector<const View*> view_of_;  // null for a tensor
  std::vector<Id> reads_;
};

}  // namespace cotan::detail_
