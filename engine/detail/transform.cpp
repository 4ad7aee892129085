#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <set>

namespace cotan::detail_ {

std::vector<bool> live_nodes(const Graph& graph, const Vars& roots) {
  std::vector<bool> live(graph.node_count());
  for (const Var& root : roots) {
    graph.require(root.graph() == graph, "a Var of another graph is among the outputs");
    live[graph.producer(root.id())] = true;
  }
  for (Id id = graph.node_count() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const Id input : graph.node(id).inputs) live[graph.producer(input)] = true;
  }
  return live;
}

void for_each_live(const Vars& roots, const std::function<void(const Node&)>& visit) {
  const Graph& graph = roots.at(0).graph();
  const std::vector<bool> live = live_nodes(graph, roots);
  for (Id id = 0; id < std::ssize(live); ++id) {
    if (live[id]) visit(graph.node(id));
  }
}

std::vector<Id> nodes_behind(const Vars& roots, const std::function<bool(Id)>& known) {
  std::set<Id> nodes;
  std::vector<Id> pending(roots.size());
  std::ranges::transform(roots, pending.begin(), &Var::id);
  while (!pending.empty()) {
    const Id value = pending.back();
    pending.pop_back();
    const Graph& graph = roots[0].graph();
    if (known(value) || !nodes.insert(graph.producer(value)).second) continue;
    std::ranges::copy(graph.node(graph.producer(value)).inputs, std::back_inserter(pending));
  }
  return {nodes.begin(), nodes.end()};
}

bool has_node(const Graph& graph, const std::function<bool(const Node&)>& test) {
  for (Id id = 0; id < graph.node_count(); ++id) {
    if (test(graph.node(id))) return true;
  }
  return false;
}

bool independent_of_inputs(Vars pending) {
  for (int budget = 200; !pending.empty(); --budget) {
    const Var var = pending.back();
    pending.pop_back();
    const Node& node = var.node();
    if (budget == 0 || (node.inputs.empty() && made_by<Read>(var) == nullptr && made_by<Constant>(var) == nullptr))
      return false;
    for (const Id input : node.inputs) pending.push_back(var.graph().var(input));
  }
  return true;
}

Graph empty_like(const Graph& source) {
  GraphOptions options = source.options();
  options.max_nodes = std::numeric_limits<Id>::max();
  Graph graph(source.phase(), options);
  context_of(graph) = context_of(source);
  context_of(graph).padding = nullptr;  // it names the source's values
  return graph;
}

Vars transform(const Vars& roots, const Graph& target, const Emit& emit) {
  std::vector<Id> renamed(roots.at(0).graph().value_count());
  Vars inputs;
  for_each_live(roots, [&](const Node& node) {
    const Graph::Scope scope(target, node.origin);
    inputs.clear();
    for (const Id input : node.inputs) inputs.push_back(target.var(renamed[input]));
    std::ranges::transform(emit(node, inputs), renamed.begin() + node.first_output, &Var::id);
  });
  Vars result;
  for (const Var& root : roots) result.push_back(target.var(renamed[root.id()]));
  return result;
}

std::optional<Vars> lower_node(const Graph& source, const Node& node, const Vars& inputs) {
  std::optional<Vars> lowered = node.op->lower(inputs);
  if (lowered && types_of(*lowered) != source.output_types(node))
    fail(source.describe(node), ": lower gave ", types_of(*lowered), ", not ", source.output_types(node));
  return lowered;
}

}  // namespace cotan::detail_
