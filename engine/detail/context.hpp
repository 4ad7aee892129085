// What an exporter or a trainer tells the ops and the layers about a graph that it has them build.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan::detail {

struct GraphContext {
  /// The graph will be written to a file, and never run or differentiated. Composed functions such as layer_norm then
  /// label their results, so that each can be written as one operator.
  bool for_export = false;
  /// For a batch that is part of a larger mean: from its samples' total weight, what a weighted loss divides by.
  std::function<Var(const Var& weight)> divisor{};
};

inline bool is_for_export(const Graph& graph) { return context_of(graph).for_export; }

inline Graph graph_for_export() {
  Graph graph(Phase::inference);
  context_of(graph).for_export = true;
  return graph;
}

}  // namespace cotan::detail
