// What an exporter or a trainer tells the ops and the layers about a graph that it has them build.
#pragma once

#include <cotan/engine/detail/stream_slots.hpp>
#include <cotan/engine/graph.hpp>

namespace cotan::detail_ {

struct KnownPadding;

struct GraphContext {
  /// The graph will be written to a file, and never run or differentiated. Composed functions such as layer_norm then
  /// label their results, so that each can be written as one operator.
  bool for_export = false;
  /// For a batch that is part of a larger mean: from its samples' total weight, what a weighted loss divides by.
  std::function<Var(const Var& weight)> divisor{};

  /// Whether a model is being traced on a whole sequence, for a stream to be made of it.
  bool is_trial = false;
  /// In such a trial: whether the layer that is being called has asked for `stream_state`, and the shape that a model
  /// of fixed sizes wants its first input to have.
  bool keeps_own_state = false;
  Shape wanted_shape{};
  /// Whether each call of the model is a single step, so that a layer in it streams only if it needs earlier ones.
  bool takes_single_steps = false;
  /// The number of the next `stream_state`, and the slots that stand in for the stream's while a way is tried out.
  Index next_slot = 0;
  StreamSlots* rehearsal = nullptr;
  /// Of the first layer that has been streamed.
  std::optional<StreamSlots::Form> stream_form{};

  /// Which of the graph's values are padded sequences.
  std::shared_ptr<KnownPadding> padding{};
  /// Whether any has been. A slice of a whole axis then leaves a node: see Slice::whole_axis.
  bool has_padding = false;
  /// A function is being called once more, to see which nodes it makes. That takes none of a shard's draws.
  bool is_rehearsal = false;

  /// While a trainer calls a model on a batch with sample weights: those, in f64, for the statistics of norms.
  const Var* sample_weights = nullptr;
  /// A norm that takes them then gives its input times the weights, so that the graph shows what else mixes samples.
  bool skips_weighted_norms = false;
};

inline bool is_for_export(const Graph& graph) { return context_of(graph).for_export; }

inline bool is_stream_trial(const Graph& graph) { return context_of(graph).is_trial; }

inline Graph graph_for_export() {
  Graph graph(Phase::inference);
  context_of(graph).for_export = true;
  return graph;
}

}  // namespace cotan::detail_
