#include <cotan/compiler/planned.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/run/binding.hpp>
#include <cotan/run/footprint.hpp>

namespace cotan::detail_ {

void Footprint::add(const Graph& graph) {
  constexpr Index of_graph = 10'000;
  constexpr Index of_node = 350;
  bytes_ += of_graph + of_node * graph.value_count();
  for (Id id = 0; id < graph.node_count(); ++id) {
    const OpPtr& op = graph.node(id).op;
    if (!counted_.insert(op.get()).second) continue;
    if (const auto* constant = op_cast<Constant>(op)) bytes_ += constant->value.type().bytes();
    if (const auto* scan = op_cast<Scan>(op)) add(scan->body);
    if (const auto* scan = op_cast<PlannedScan>(op)) add(*scan->body);
    if (const auto* tiles = op_cast<Tiles>(op)) {
      for (const auto& body : tiles->bodies) add(*body);
    }
  }
}

void Footprint::add(const Plan& plan) {
  constexpr Index of_step = 1500;
  add(plan.graph);
  for (const Stage stage : all_stages)
    bytes_ += of_step * std::ssize(plan.steps(stage)) + 2 * Binding(plan, stage).bytes();
}

}  // namespace cotan::detail_
