// A program as a function without side effects: its state comes in as more inputs, and goes out as more outputs.
#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/io/c/lowering.hpp>
#include <cotan/io/c/schedule.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/run/program.hpp>
#include <unordered_map>
#include <unordered_set>

namespace cotan::c {
namespace {

using detail_::Computation;

constexpr Index most_bytes = (Index{1} << 31) - 1;  // so that an int can index anything

Computation with_state_as_values(const Computation& computation, const Parameters& state) {
  const Graph target = detail_::empty_like(computation.graph());
  std::unordered_map<const void*, Var> inputs;
  for (const Parameter& own : state)
    inputs[own.identity()] = target.input(own.name(), own.value().shape(), own.value().dtype());
  const Computation copy = computation.with_roots(
      detail_::transform(computation.roots(), target, [&](const Node& node, const Vars& operands) {
        const auto* read = op_cast<detail_::Read>(node.op);
        const auto input = read != nullptr ? inputs.find(read->parameter.identity()) : inputs.end();
        return input != inputs.end() ? Vars{input->second} : target.add(node.op, operands);
      }));

  Computation pure{copy.inputs, copy.outputs, {}, {}};
  for (const Parameter& own : state) pure.inputs.push_back(inputs[own.identity()]);
  std::ranges::copy(copy.gradients, std::back_inserter(pure.outputs));
  for (const bool checks : {false, true}) {
    for (const detail_::Update& update : copy.updates) {
      if (update.targets.empty() == checks) std::ranges::copy(update.inputs, std::back_inserter(pure.outputs));
    }
  }
  return pure;
}

/// Computes what depends on constants alone, and puts the results in its place. A broadcast is left to the C code,
/// since its result is larger than what it repeats.
Computation with_prologue_as_constants(const Computation& computation, const CompileOptions& options) {
  const Graph& graph = computation.graph();
  const Computation unlooped{computation.inputs, computation.outputs, {}, {}};  // what a body captures is not known
  const std::vector<std::optional<detail_::Stage>> stages = unlooped.stages();
  std::vector<bool> needed(graph.value_count());
  for (const Var& root : computation.roots()) needed[root.id()] = true;
  Vars fixed;
  for (Id id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const bool is_fixed = stages[id] == detail_::Stage::prologue && op_cast<detail_::Broadcast>(node.op) == nullptr;
    for (const Var& output : graph.outputs_of(node)) {
      if (!needed[output.id()]) continue;
      if (is_fixed) fixed.push_back(output);
      for (const Id input : node.inputs) needed[input] = needed[input] || !is_fixed;
    }
  }
  if (fixed.empty()) return computation;

  std::unordered_map<Id, Tensor> values;
  for (Tensor& value : evaluate_all(fixed, {}, options)) values[fixed[values.size()].id()] = std::move(value);
  const Graph target = detail_::empty_like(graph);
  return computation.with_roots(
      detail_::transform(computation.roots(), target, [&](const Node& node, const Vars& operands) {
        Vars outputs = target.add(node.op, operands);
        for (Id i = 0; i < node.output_count; ++i) {
          if (const auto value = values.find(node.first_output + i); value != values.end())
            outputs[i] = target.constant(std::move(value->second));
        }
        return outputs;
      }));
}

Computation lowered_for_c(const Computation& computation, const detail_::Compilation& how) {
  detail_::Compilation last = how;
  last.rewrites.rules = {lower_for_c};
  const CompileOptions options{.device = how.device, .max_arena_bytes = most_bytes};
  const Computation ready = with_winograd(with_prologue_as_constants(computation, options), how);
  return with_prologue_as_constants(ready.with_roots(apply_rules(ready.roots(), last)), options);
}

/// The steps that can be printed are among those that the CPU has kernels for. A loop's own is not needed.
detail_::Target printer_target() {
  static const detail_::KernelTable kernels = [] {
    detail_::KernelTable all = *cpu::target().kernels;
    const auto prepare = [](const detail_::Fused& op, detail_::StepPreparation& node) {
      node.aliases = op.continued;
      return Printed::prepare(node);
    };
    const auto [type, kernel] = detail_::kernel_of<detail_::Fused>(prepare, detail_::all_inputs);
    all[type] = kernel;
    return all;
  }();
  return {.kernels = &kernels,
          .prepare_copy = detail_::prepare_copy,
          .loops_reduce = true,
          .epilogues = true,
          .tiles = detail_::TileLimits{.per_repeated_work = 48},
          .lower = lowered_for_c,
          .is_own_contraction = [](const OpPtr& op) { return op_cast<Contraction>(op) != nullptr; }};
}

}  // namespace

Parameters state_of(const std::vector<detail_::PlainProgram>& programs) {
  Parameters state;
  std::unordered_set<const void*> seen;
  const auto add = [&](const Parameter& parameter) {
    if (seen.insert(parameter.identity()).second) state.push_back(parameter);
  };
  for (const detail_::PlainProgram& program : programs) {
    for (const detail_::Update& update : program.computation.updates) std::ranges::for_each(update.targets, add);
    detail_::for_each_live(program.computation.roots(), [&](const Node& node) {
      const auto* read = op_cast<detail_::Read>(node.op);
      if (read != nullptr && read->parameter.role() == Role::setting) add(read->parameter);
    });
  }
  return state;
}

detail_::Plan plan_without_state(const detail_::PlainProgram& program, const Parameters& state) {
  CompileOptions options{.device = {.threads = 1, .flush_denormals = false}, .max_arena_bytes = most_bytes};
  options.device.winograd = program.winograd;
  Computation computation = with_state_as_values(program.computation, state);
  computation = computation.with_roots(rewrite(computation.roots(), program.rewrites, options.device));
  computation = with_prologue_as_constants(computation, options);
  options.rewrites = {.rules = program.rewrites.rules};
  std::erase_if(options.rewrites.rules,
                [&](const Rewrite& rule) { return std::ranges::count(program.rewrites.skip, rule.name) > 0; });
  options.rewrites.rules.push_back(take_apart_for_c);
  return plan_program(computation, {options, printer_target()});
}

}  // namespace cotan::c
