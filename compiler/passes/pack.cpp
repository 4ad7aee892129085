// Makes the packing of weights a step of its own, where that serves many kernels, many steps of a loop or many runs.
#include <cotan/compiler/packed.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <map>

namespace cotan::detail_ {

Computation pack_weights(const Computation& computation, const Compilation& how) {
  const Graph& graph = computation.graph();
  if (how.target.packing == nullptr || !has_node(graph, [](const Node& node) { return is_contraction(node.op); }))
    return computation;

  constexpr int worth_a_step = 3;  // uses
  struct Copy {
    int uses = 0;
    Var packed{};
  };
  std::map<std::tuple<Id, int, std::string>, Copy> copies;
  std::map<const Node*, std::pair<Packing, Copy*>> readers;
  const std::vector<std::optional<Stage>> stages = computation.stages();
  for (Id id = 0; id < std::ssize(stages); ++id) {
    const Node& node = graph.node(id);
    if (!stages[id] || stages[id] == Stage::prologue) continue;
    const std::optional<Packing> packing = how.target.packing(graph, node, how.device);
    if (!packing) continue;
    const Id weights = node.inputs[packing->input];
    Copy& copy = copies[{weights, packing->algorithm, packing->layout}];
    copy.uses += packing->always || stages[graph.producer(weights)] == Stage::prologue ? worth_a_step : 1;
    readers.try_emplace(&node, *packing, &copy);
  }
  std::erase_if(readers, [](const auto& reader) { return reader.second.second->uses < worth_a_step; });
  if (readers.empty()) return computation;

  const Graph rebuilt = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), rebuilt, [&](const Node& node, Vars inputs) {
    if (!readers.contains(&node)) return rebuilt.add(node.op, inputs);
    const auto& [packing, copy] = readers.at(&node);
    Var& weights = inputs[packing.input];
    if (!copy->packed.has_value()) copy->packed = apply(Pack{packing, node.op, types_of(inputs)}, weights);
    const Type unpacked = std::exchange(weights, copy->packed).type();
    return apply_all(Packed{node.op, packing, unpacked}, inputs);
  }));
}

}  // namespace cotan::detail_
