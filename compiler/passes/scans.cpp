// Gives the body of each scan a plan, without the stacks and the carried values that nothing reads.
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/scan/node.hpp>
#include <map>

namespace cotan::detail_ {
namespace {

/// The part of a scan that some of its outputs need.
struct ScanPart {
  ScanPart(const Scan& scan, const std::function<bool(Id output)>& is_read) {
    for (Id value = 0; value < scan.body.value_count(); ++value) {
      if (is_read(scan.stack_of(value))) keep(scan.stack_of(value), value);
    }
    std::vector<Id> roots = results;
    for (Id i = 0; i < scan.carried(); ++i) {
      if (is_read(i)) roots.push_back(i);
    }
    const std::vector<bool> needed = scan.sources_of(roots, [](const Var&) { return true; });
    for (Id i = 0; i < scan.arguments; ++i) {
      if (!needed[i]) continue;
      inputs.push_back(i);
      if (i < scan.carried()) keep(i, scan.next[i]);
      if (i < scan.carried() + scan.sliced) ++(i < scan.carried() ? carried : sliced);
    }
  }

  void keep(Id output, Id result) {
    outputs.push_back(output);
    results.push_back(result);
  }

  std::vector<Id> inputs, outputs;  // of the node: the stacks first
  std::vector<Id> results;          // of the body, for each output
  Index carried = 0, sliced = 0;
};

/// The node's `inputs` gain what moves out of the body.
PlannedScan planned(const Scan& scan, const ScanPart& part, Vars& inputs, const Compilation& how) {
  Computation body{.inputs = {}, .outputs = {}, .gradients = {}, .updates = {}, .varying = part.carried + part.sliced};
  for (const Id input : part.inputs) body.inputs.push_back(scan.body.var(input));
  for (const Id result : part.results) body.outputs.push_back(scan.body.var(result));
  Types outputs = types_of(body.outputs);
  for (Type& type : std::span(outputs).first(outputs.size() - part.carried)) type = stacked(type, scan.length);
  const bool pure = scan == scan;  // NOLINT(misc-redundant-expression): it is not, with an impure op inside
  return {std::make_shared<Plan>(plan_body(body, inputs, how)),
          part.carried,
          part.sliced,
          scan.length,
          scan.reverse,
          outputs,
          pure};
}

/// For each value, whether the roots need it. A scan needs only some of its inputs for some of its outputs.
std::vector<bool> values_read(const Vars& roots) {
  const Graph& graph = roots[0].graph();
  std::vector<bool> read(graph.value_count());
  for (const Var& root : roots) read[root.id()] = true;
  for (Id id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const auto outputs = read.begin() + node.first_output;
    if (const auto* scan = op_cast<Scan>(node.op)) {
      for (const Id input : ScanPart(*scan, [&](Id output) -> bool { return outputs[output]; }).inputs)
        read[node.inputs[input]] = true;
    } else if (std::count(outputs, outputs + node.output_count, true) > 0) {
      for (const Id input : node.inputs) read[input] = true;
    }
  }
  return read;
}

}  // namespace

Computation plan_scans(const Computation& computation, const Compilation& how) {
  const Graph& graph = computation.graph();
  if (!has_node(graph, [](const Node& node) { return is_scan(node.op); })) return computation;

  const std::vector<bool> read = values_read(computation.roots());
  const Graph rebuilt = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), rebuilt, [&](const Node& node, const Vars& given) {
    Vars outputs = rebuilt.add(node.op, given);  // of a scan, these stand in for the outputs that nothing reads
    const auto* scan = op_cast<Scan>(node.op);
    if (scan == nullptr) return outputs;
    const ScanPart part(*scan, [&](Id output) -> bool { return read[node.first_output + output]; });
    if (part.outputs.empty()) return outputs;
    Vars inputs;
    for (const Id input : part.inputs) inputs.push_back(given[input]);
    const OpPtr op = make_op(planned(*scan, part, inputs, how));
    const Vars results = rebuilt.add(op, inputs);
    for (std::size_t i = 0; i < results.size(); ++i) outputs[part.outputs[i]] = results[i];
    return outputs;
  }));
}

}  // namespace cotan::detail_
