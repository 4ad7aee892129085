// The op behind `scan`: a node that holds a graph.
#pragma once

#include <cotan/engine/apply.hpp>
#include <mutex>

namespace cotan::detail_ {

/// The type of one value for each step. The steps are a new first axis, unless there is no room for one.
Type stacked(const Type& type, Index length);

/// Inputs: the first carried values, the stacks to slice, and the captured values. Outputs: the last carried values,
/// and then a stack of *every* value of the body. So a gradient finds whatever it needs among the outputs of the node
/// that is already there. Compiling drops the stacks that nothing reads.
struct Scan {
  /// Its first values are inputs, one for each of the node's.
  Graph body;
  /// For each carried value, the one that the next step gets in its place.
  std::vector<Id> next;
  Id sliced;
  Id arguments;
  Index length;
  bool reverse;
  /// Whether the gradient reads only the stacks of the carried values, and computes the rest again.
  bool recompute;

  /// Following an axis asks a loop for its axes again and again, and that loop asks those inside it.
  struct KnownAxes {
    std::once_flag once;
    AxisRules rules;
  };
  std::shared_ptr<KnownAxes> known_axes = std::make_shared<KnownAxes>();

  Id carried() const { return static_cast<Id>(next.size()); }
  /// The number of the output that stacks a value of the body.
  Id stack_of(Id value) const { return carried() + value; }

  /// Adds one step to the graph of these arguments, and returns all its values.
  Vars replay(Vars values) const;
  /// The values of the body that `roots` depend on, in this step or an earlier one, by way of those that `passes`.
  std::vector<bool> sources_of(std::vector<Id> roots, bool (*passes)(const Var&)) const;
  /// The other way: the arguments that are `given`, and the values that depend on them, in this step or a later one.
  std::vector<bool> dependents_of(const std::function<bool(Id argument)>& given, bool (*passes)(const Var&)) const;

  static std::string name() { return "scan"; }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const;
  Vars lower(const Vars& inputs) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Scan resized(const Types& out) const;
  Vars batched(const Stacks& s) const;
  bool operator==(const Scan& other) const;
};

inline bool is_scan(const OpPtr& op) { return op_cast<Scan>(op) != nullptr; }

}  // namespace cotan::detail_
