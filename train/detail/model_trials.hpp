// How a trainer's model treats the samples of a batch, which it learns by calling the model for other counts of them.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/ops/samples/flow.hpp>
#include <cotan/train/detail/padded_batch.hpp>

namespace cotan::detail_ {

/// The model's outputs, with the weights of the samples in the statistics of its norms.
Vars call_weighted(const Layer& model, const Vars& inputs, const Roles& roles, const Var& weights);

/// Swaps each output's axis of samples with its first, or back again.
Vars with_samples_swapped(Vars outputs, std::span<const int> sample_axes);

struct ModelTrials {
  Layer model;
  /// Of the graph that the model is called in.
  Vars inputs;
  Roles roles;

  /// For each of its outputs there, the axis that counts the samples, or -1.
  std::vector<int> sample_axes(std::span<const Var> outputs) const;
  /// Refuses a model that mixes samples other than by a norm. Returns whether it has an op that only a run can judge.
  bool check_for_weights(std::span<const int> sample_axes) const;
  /// Refuses a model whose result for a sample is sure to need those of other ranks, and that does not exchange them.
  void check_for_ranks(std::span<const int> sample_axes) const;

  /// The model in the empty `graph`, or nothing if it does not take so many samples. A norm in which sample weights
  /// count hides there that it mixes samples.
  std::optional<TracedBatch> trace(const Graph& graph, Index samples) const;
};

}  // namespace cotan::detail_
