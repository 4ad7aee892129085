// What a trainer minimizes and measures, as nodes of a graph.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/ops/samples/flow.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/detail/padded_batch.hpp>
#include <cotan/train/detail/totals.hpp>
#include <cotan/train/metrics.hpp>
#include <set>

namespace cotan::detail_ {

class Objective {
 public:
  Objective(Layer given_model, Loss loss, const std::vector<Metric>& more);
  Objective(const Objective&) = delete;
  Objective& operator=(const Objective&) = delete;

  /// What a loss is a function of.
  struct Arguments {
    Vars outputs, targets;
    Var weights{};
  };

  /// Inputs of a graph for the tensors of a batch.
  Vars inputs_for(const Graph& graph, const Dataset& batch, Line line);

  /// The training loss in f64, from the inputs of `inputs_for`.
  Var loss(const Vars& batch);
  /// The loss and the other metrics, for a MetricAccumulator.
  Vars evaluation_outputs(const Vars& batch);
  /// The two halves of that: the model, and this rank's term of one metric.
  Arguments predict(const Vars& batch);
  Var value(const Metric& metric, const Arguments& arguments);

  /// Whether a metric has no totals, and can instead be applied once to the model's outputs for the whole set.
  bool needs_all_outputs(std::size_t metric) const { return need_all_outputs_.contains(metrics[metric].name); }
  /// A metric's value for a data set whose inputs are the model's outputs.
  double value_for(const Metric& metric, const Dataset& outputs, const CompileOptions& compiling, Line line);

  /// Whether the loss is summed over the samples, at least in part. It is known once a graph has been built.
  bool is_summed();

  std::string name_of(std::size_t value) const { return value < metrics.size() ? metrics[value].name : "accuracy"; }

  Layer model;
  std::vector<Metric> metrics;
  /// Of the batch that the next graph is for.
  Roles roles;

 private:
  /// The model's outputs, and then the lengths of those that are padded.
  Vars outputs_for(const Vars& inputs);
  Arguments arguments_for(const Vars& batch, const Function& function) const;
  /// Builds the metric for batches like that of the latest graph, but of any size. In one `for_ranks`, a weighted mean
  /// divides by what is known from all ranks.
  MetricBuilder builder_of(const Metric& metric, bool weighted, bool for_ranks = false);
  /// Where the samples go in the metric, unless that cannot be told.
  std::optional<SampleFlow> flow_through(const Metric& metric);
  /// How the values for the ranks' shards are to be put together.
  Growth growth_over_ranks(const Metric& metric);
  /// The metric of these samples alone, with their weights if they have any.
  Var own_value(const Metric& given, const Arguments& arguments) const;
  /// A rank's term of a metric that is no mean or sum of the ranks' values. Each computes it for the whole batch.
  Var term_of_gathered(const Metric& metric, Arguments arguments) const;
  /// What a MetricAccumulator needs of one metric, whose nodes start at number `first`.
  Vars term_and_totals(const Metric& metric, const Arguments& arguments, Id first);
  /// Whether it takes any count of samples, at a cost in proportion.
  bool takes_any_batch_size(const Metric& metric);

  /// The types in the graph that was built last. `outputs` is empty unless the first axis of each counts the samples.
  struct LatestGraph {
    Phase phase = Phase::train;
    Roles roles{};
    Types batch{}, outputs{};
    std::vector<PaddedOutput> padded{};
    /// For each output, the axis that counts the samples, or -1.
    std::vector<int> sample_axes{};
  } latest_;
  std::optional<Growth> growth_;
  std::set<std::string> need_all_outputs_;
};

}  // namespace cotan::detail_
