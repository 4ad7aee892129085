#include <cotan/engine/detail/scope.hpp>
#include <cotan/ops/scan/body.hpp>
#include <unordered_map>

namespace cotan::detail_ {
namespace {

Scanned checked_step(const Trace& trace, const ScanBody& body, const Vars& carried, const Vars& slices) {
  const Graph& graph = trace.graph;
  Scanned result = [&] {
    const Graph::Scope scope(graph, graph.origin());  // so that what follows is the scan's line again
    return body(carried, slices);
  }();
  for (const Vars* list : {&result.carried, &result.outputs}) {
    for (const Var& var : *list)
      graph.require(var.has_value() && var.graph() == graph, trace.name,
                    ": the body gave an empty Var, or another graph's");
  }
  graph.require(types_of(result.carried) == types_of(carried), "scan: the body was given the carried values (",
                types_of(carried), "), and gave back (", types_of(result.carried), ")");
  for (const Var& output : result.outputs)
    graph.require(output.rank() < max_rank, trace.name, ": an output is ", output.type(),
                  ", and has no room for another axis");
  return result;
}

}  // namespace

TracedBody::TracedBody(Trace empty, const ScanBody& body, const Vars& first, const Vars& inputs)
    : trace(std::move(empty)) {
  Vars carried;
  Vars slices;
  for (const Var& value : first) carried.push_back(trace.placeholder(value.type()));
  for (const Var& whole : inputs)
    trace.sliced.push_back({slices.emplace_back(trace.placeholder(slice_type(whole))), whole});
  const Graph::Body updates(trace.graph);
  const Scanned step = checked_step(trace, body, carried, slices);
  for (std::size_t i = 0; i < first.size(); ++i) trace.carried.push_back({carried[i], first[i], step.carried[i]});
  for (const auto& [parameter, before, after] : updates.states()) {
    trace.carried.push_back({before, before.input(0), after});
    states.push_back(parameter);
  }
  outputs = step.outputs;
  last_node = trace.graph.node_count();
}

Vars TracedBody::initial() const {
  Vars all;
  for (const Trace::Carried& carried : trace.carried) all.push_back(carried.initial);
  return all;
}

Scanned TracedBody::operator()(const Vars& carried, const Vars& slices) const {
  std::unordered_map<Id, Var> renamed;
  for (std::size_t i = 0; i < carried.size(); ++i) renamed[trace.carried[i].inner.id()] = carried[i];
  for (std::size_t i = 0; i < slices.size(); ++i) renamed[trace.sliced[i].inner.id()] = slices[i];
  const auto is_renamed = [&](Id value) { return renamed.contains(value); };
  const auto rename = [&](Vars vars) {
    for (Var& var : vars) var = is_renamed(var.id()) ? renamed[var.id()] : var;
    return vars;
  };
  for (Id id = trace.first_node; id < last_node; ++id) {
    const Node& node = trace.graph.node(id);
    if (std::ranges::none_of(node.inputs, is_renamed)) continue;
    const Graph::Scope scope(trace.graph, node.origin);
    Id value = node.first_output;
    for (const Var& output : trace.graph.add(node.op, rename(trace.graph.inputs_of(node)))) renamed[value++] = output;
  }
  Vars next;
  for (const Trace::Carried& one : trace.carried) next.push_back(one.next);
  return {rename(next), rename(outputs)};
}

}  // namespace cotan::detail_
