// Walking and copying the part of a graph that some values depend on.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail_ {

/// For each node of `graph`, whether one of `roots` depends on it.
std::vector<bool> live_nodes(const Graph& graph, const Vars& roots);

/// Calls `visit` on each node that `roots` depend on, in order.
void for_each_live(const Vars& roots, const std::function<void(const Node&)>& visit);

/// The nodes that lead to `roots`, in order, short of the values that are `known`. It costs nothing for the others.
std::vector<Id> nodes_behind(const Vars& roots, const std::function<bool(Id value)>& known);

/// An op promises with its `==` that it is a pure function.
inline bool is_pure(const OpPtr& op) { return op->equals(*op); }

/// Whether `test` holds for some node, live or not. A pass asks first, since that is cheaper than copying.
bool has_node(const Graph& graph, const std::function<bool(const Node&)>& test);

/// Whether the values come from parameters and constants alone, by a short way.
bool independent_of_inputs(Vars pending);

/// A graph to rebuild `source` in. The limit of nodes is for what users build, and not for what passes make of it.
Graph empty_like(const Graph& source);

/// Gives a node's outputs in the new graph, from its inputs there.
using Emit = std::function<Vars(const Node& node, const Vars& inputs)>;

/// Rebuilds what `roots` depend on in `target`, and returns the new roots.
Vars transform(const Vars& roots, const Graph& target, const Emit& emit);

/// What the `lower` of a node of `source` makes of `inputs`, if the op has one. It must give the node's types.
std::optional<Vars> lower_node(const Graph& source, const Node& node, const Vars& inputs);

}  // namespace cotan::detail_
