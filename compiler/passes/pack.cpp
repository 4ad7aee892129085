#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/rewriter.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <map>

namespace cotan::detail {

Computation pack_weights(const Computation& computation, const CompileOptions& options) {
  if (options.device.cuda || !packs(options)) return computation;
  const Graph& graph = computation.graph();
  const std::vector<std::optional<Stage>> stages = computation.stages();

  using Operand = std::pair<Id, bool>;  // a value, and whether it is transposed
  const auto weights_of = [&](const Node& node) -> std::optional<Operand> {
    const MatMul* product = packable_product(graph, node);
    if (product == nullptr || product->transpose_a) return std::nullopt;
    return Operand(node.inputs[1], product->transpose_b);
  };
  constexpr int worth_a_step = 3;  // uses
  std::map<Operand, int> uses;
  for (Id id = 0; id < std::ssize(stages); ++id) {
    if (!stages[id] || stages[id] == Stage::prologue) continue;
    if (const std::optional<Operand> weights = weights_of(graph.node(id)))
      uses[*weights] += stages[graph.producer(weights->first)] == Stage::prologue ? worth_a_step : 1;
  }
  std::erase_if(uses, [](const auto& entry) { return entry.second < worth_a_step; });
  if (uses.empty()) return computation;

  const Graph target = empty_like(graph);
  std::map<Operand, Var> packed;
  return computation.with_roots(transform(computation.roots(), target, [&](const Node& node, const Vars& inputs) {
    const std::optional<Operand> weights = weights_of(node);
    if (!weights || !uses.contains(*weights)) return target.add(node.op, inputs);
    Var& panels = packed[*weights];
    if (!panels.has_value()) panels = apply(Pack{weights->second, options.device.isa}, inputs[1]);
    const MatMul product{.packed_columns = graph.type(node.first_output).shape[1]};
    return target.add(make_op(product), {inputs[0], panels});
  }));
}

}  // namespace cotan::detail
