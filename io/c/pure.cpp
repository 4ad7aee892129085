#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/io/c/lowering.hpp>
#include <cotan/io/c/pure.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/run/targets.hpp>
#include <unordered_map>
#include <unordered_set>

namespace cotan::c {
namespace {

using detail::Computation;

constexpr Index most_bytes = (Index{1} << 31) - 1;  // so that an int can index anything

Computation with_state_as_values(const Computation& computation, const Parameters& state) {
  const Graph target = detail::empty_like(computation.graph());
  std::unordered_map<const void*, Var> inputs;
  for (const Parameter& own : state)
    inputs[own.identity()] = target.input(own.name(), own.value().shape(), own.value().dtype());
  const Computation copy = computation.with_roots(
      detail::transform(computation.roots(), target, [&](const Node& node, const Vars& operands) {
        const auto* read = op_cast<detail::Read>(node.op);
        const auto input = read != nullptr ? inputs.find(read->parameter.identity()) : inputs.end();
        return input != inputs.end() ? Vars{input->second} : target.add(node.op, operands);
      }));

  Computation pure{copy.inputs, copy.outputs, {}, {}};
  for (const Parameter& own : state) pure.inputs.push_back(inputs[own.identity()]);
  std::ranges::copy(copy.gradients, std::back_inserter(pure.outputs));
  for (const bool checks : {false, true}) {
    for (const detail::Update& update : copy.updates) {
      if (update.targets.empty() == checks) std::ranges::copy(update.inputs, std::back_inserter(pure.outputs));
    }
  }
  return pure;
}

/// The prologue runs now. Only a broadcast stays, since it is larger than what it repeats.
Computation with_prologue_as_constants(const Computation& computation, const CompileOptions& options) {
  const Graph& graph = computation.graph();
  const std::vector<std::optional<detail::Stage>> stages = computation.stages();
  std::vector<bool> needed(graph.value_count());
  for (const Var& root : computation.roots()) needed[root.id()] = true;
  Vars fixed;
  for (Id id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    const bool is_fixed = stages[id] == detail::Stage::prologue && op_cast<detail::Broadcast>(node.op) == nullptr;
    for (const Var& output : graph.outputs_of(node)) {
      if (!needed[output.id()]) continue;
      if (is_fixed) fixed.push_back(output);
      for (const Id input : node.inputs) needed[input] = needed[input] || !is_fixed;
    }
  }
  if (fixed.empty()) return computation;

  std::unordered_map<Id, Tensor> values;
  for (Tensor& value : evaluate_all(fixed, {}, options)) values[fixed[values.size()].id()] = std::move(value);
  const Graph target = detail::empty_like(graph);
  return computation.with_roots(
      detail::transform(computation.roots(), target, [&](const Node& node, const Vars& operands) {
        Vars outputs = target.add(node.op, operands);
        for (Id i = 0; i < node.output_count; ++i) {
          if (const auto value = values.find(node.first_output + i); value != values.end())
            outputs[i] = target.constant(std::move(value->second));
        }
        return outputs;
      }));
}

}  // namespace

Parameters state_of(const std::vector<detail::PlainProgram>& programs) {
  Parameters state;
  std::unordered_set<const void*> seen;
  const auto add = [&](const Parameter& parameter) {
    if (seen.insert(parameter.identity()).second) state.push_back(parameter);
  };
  for (const detail::PlainProgram& program : programs) {
    for (const detail::Update& update : program.computation.updates) std::ranges::for_each(update.targets, add);
    detail::for_each_live(program.computation.roots(), [&](const Node& node) {
      const auto* read = op_cast<detail::Read>(node.op);
      if (read != nullptr && read->parameter.role() == Role::setting) add(read->parameter);
    });
  }
  return state;
}

PureFunction make_pure(const detail::PlainProgram& program, const Parameters& state) {
  CompileOptions options{.device = {.threads = 1, .flush_denormals = false}, .max_arena_bytes = most_bytes};
  Computation computation = with_state_as_values(program.computation, state);
  computation = computation.with_roots(rewrite(computation.roots(), program.rewrites, options.device));
  computation = with_prologue_as_constants(computation, options);
  options.rewrites = {.rules = program.rewrites.rules};
  std::erase_if(options.rewrites.rules,
                [&](const Rewrite& rule) { return std::ranges::count(program.rewrites.skip, rule.name) > 0; });
  options.rewrites.rules.push_back(lower_for_c);

  // The steps that can be printed are among those that the CPU has kernels for.
  const detail::Target printer{cpu::target().kernels, detail::prepare_copy, /*loops_reduce=*/true};
  PureFunction pure{plan_program(computation, {options, printer}),
                    {},
                    types_of(program.computation.inputs),
                    types_of(program.computation.outputs),
                    {}};
  for (const Var& input : program.computation.inputs) {
    const auto* named = made_by<detail::Input>(input);
    pure.argument_names.push_back(named != nullptr ? named->label : input.node().op->name());
  }
  for (const Var& gradient : program.computation.gradients) pure.results.push_back(gradient.type());
  for (const detail::Update& update : program.computation.updates) {
    for (const Parameter& target : update.targets)
      pure.written.push_back(std::ranges::find(state, target) - state.begin());
  }
  return pure;
}

}  // namespace cotan::c
