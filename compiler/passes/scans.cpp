// The pass that compiles the bodies of loops.
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/scan/node.hpp>
#include <map>

namespace cotan::detail {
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

Computation computation_of(const Scan& scan, const ScanPart& part) {
  Computation computation{.inputs = {}, .outputs = {}, .gradients = {}, .updates = {}, .is_body = true};
  for (const Id input : part.inputs) computation.inputs.push_back(scan.body.var(input));
  for (const Id result : part.results) computation.outputs.push_back(scan.body.var(result));
  return computation;
}

/// Has the body's products read captured weights that were packed outside the loop. Those join `inputs`, the node's.
Computation with_packed_weights(const Computation& body, Index first_captured, Vars& inputs,
                                const CompileOptions& options) {
  Computation simple =
      body.with_roots(apply_rules(RulePhase::simplify, body.roots(), options.rewrites, options.device));
  const Graph source = simple.graph();
  const Graph target = empty_like(source);
  const std::span captured = std::span(simple.inputs).subspan(first_captured);
  std::map<std::pair<Id, bool>, Var> packed;
  Vars added;
  Computation result = simple.with_roots(transform(simple.roots(), target, [&](const Node& node, const Vars& operands) {
    const MatMul* product = packable_product(source, node);
    const auto weights = product != nullptr ? std::ranges::find(captured, node.inputs[1], &Var::id) : captured.end();
    const Type& type = source.type(node.first_output);
    if (weights == captured.end() || is_half(type.dtype)) return target.add(node.op, operands);
    Var& panels = packed[{node.inputs[1], product->transpose_b}];
    if (!panels.has_value()) {
      const Var outside = inputs[first_captured + (weights - captured.begin())];
      const Graph::Scope scope(outside.graph(), node.origin);
      inputs.push_back(apply(Pack{product->transpose_b, options.device.isa}, outside));
      panels = added.emplace_back(target.input("packed", inputs.back().shape(), type.dtype));
    }
    const MatMul on_panels{.transpose_a = product->transpose_a, .packed_columns = type.shape[1]};
    return target.add(make_op(on_panels), {operands[0], panels});
  }));
  result.inputs.insert(result.inputs.end(), added.begin(), added.end());
  return result;
}

/// A plan for one thread shows whether threads can split the batch for the whole loop. If not, they share each step.
PlannedScan planned(const Scan& scan, const ScanPart& part, const Computation& body, CompileOptions options) {
  const Device device = options.device;
  options.debug = {};
  options.device.threads = 1;
  cpu::Repetition loop{std::make_shared<Plan>(plan_program(body, options)), part.carried, part.sliced, scan.length,
                       scan.reverse};
  loop.over_tiles = scan.over_tiles;
  if (!scan.over_tiles) cpu::split_rows(loop, device);
  options.device = device;
  if (!scan.over_tiles && loop.parts == 1 && device.threads > 1)
    loop.plan = std::make_shared<Plan>(plan_program(body, options));
  Types outputs = types_of(body.outputs);
  for (Type& type : std::span(outputs).first(outputs.size() - part.carried)) type = stacked(type, scan.length);
  return {loop, outputs, scan == scan};  // NOLINT(misc-redundant-expression): it is not, with an impure op inside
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

Kernel Scan::prepare(Preparation&) const { fail("its body gets a plan only when a program is compiled"); }

Computation plan_scans(const Computation& computation, const CompileOptions& options) {
  const Graph& graph = computation.graph();
  if (!has_op<Scan>(graph)) return computation;

  const std::vector<bool> read = values_read(computation.roots());
  const Graph target = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), target, [&](const Node& node, const Vars& all_inputs) {
    Vars outputs = target.add(node.op, all_inputs);  // of a scan, these stand in for the outputs that nothing reads
    const auto* scan = op_cast<Scan>(node.op);
    if (scan == nullptr) return outputs;
    const ScanPart part(*scan, [&](Id output) -> bool { return read[node.first_output + output]; });
    if (part.outputs.empty()) return outputs;
    Vars inputs;
    for (const Id input : part.inputs) inputs.push_back(all_inputs[input]);
    Computation body = computation_of(*scan, part);
    CompileOptions own = options;
    if (scan->over_tiles) own.rewrites.rules.clear();  // they have seen these nodes, and in their users' shapes
    if (packs(options)) body = with_packed_weights(body, part.carried + part.sliced, inputs, own);
    const Vars results = target.add(make_op(planned(*scan, part, body, own)), inputs);
    for (std::size_t i = 0; i < results.size(); ++i) outputs[part.outputs[i]] = results[i];
    return outputs;
  }));
}

std::string body_text(const OpPtr& op) {
  const auto* scan = op_cast<PlannedScan>(op);
  if (scan == nullptr) return "";
  const cpu::Repetition& loop = scan->loop;
  if (loop.over_tiles) return message(loop.length, " tiles: ", *loop.plan);
  return message(loop.length, " steps", loop.reverse ? " in reverse" : "",
                 loop.parts > 1 ? message(", and ", loop.parts, " threads take their own rows through the loop") : "",
                 ": ", *loop.plan);
}

}  // namespace cotan::detail
