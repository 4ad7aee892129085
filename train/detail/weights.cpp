#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/vmap.hpp>
#include <cotan/train/detail/weights.hpp>

namespace cotan::detail_ {
namespace {

Var with_rows_added(const Var& x, Index rows) {
  Dims after = Dims::filled(x.rank(), 0);
  after[0] = rows;
  return pad(x, Dims::filled(x.rank(), 0), after);
}

/// Each twice over. No samples become two of zeros.
Vars doubled(Vars samples) {
  for (Var& x : samples) x = x.size(0) > 0 ? concatenate({x, x}, 0) : with_rows_added(x, 2);
  return samples;
}

TracedBatch trace_of(const MetricOfSamples& metric, const Vars& samples) {
  const Id first = samples[0].graph().node_count();
  return {samples, {with_moments_as_sums(metric(samples), first)}};
}

/// A total of the samples, in which each counts as its weight says. Nothing unless it is of a kind that allows that.
std::optional<Vars> weighted_total(const SampleFlow& flow, const Node& node, Vars inputs, const Var& weights) {
  const bool is_maximum = op_cast<Max>(node.op) != nullptr;
  if (!is_maximum && op_cast<Sum>(node.op) == nullptr && op_cast<MatMul>(node.op) == nullptr) return std::nullopt;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Var each = spread_over(weights, inputs[i].type(), flow.place(node.inputs[i]));
    inputs[i] = where(each > 0, inputs[i], is_maximum ? -std::numeric_limits<double>::infinity() : 0);
    if (i == 0 && !is_maximum) inputs[i] *= cast(each, inputs[i].dtype());
  }
  return weights.graph().add(node.op, inputs);
}

/// The same for a constant that is in proportion to the count of samples, or to its inverse.
std::optional<Vars> weighted_count(const Var& constant, double for_twice, Index samples, const Var& total_weight) {
  const double value = made_by<Constant>(constant)->value.item();
  const auto count = static_cast<double>(samples);
  if (!is_floating(constant.dtype()) || (for_twice != 2 * value && 2 * for_twice != value)) return std::nullopt;
  const Var result = for_twice == 2 * value ? value / count * total_weight : value * count / total_weight;
  return Vars{reshape(cast(result, constant.dtype()), constant.shape())};
}

/// Most metrics are functions of sums and maxima over the samples, and of their count. This weights those.
std::optional<Var> by_totals(const TracedBatch& once, const TracedBatch& twice, const Var& weights) {
  const Graph& graph = weights.graph();
  const SampleFlow flow(once);
  if (flow.mixer() != nullptr || !flow.unknown().empty()) return std::nullopt;
  const SampleFlow::Differences differences = flow.differences(twice);
  const Var total = sum(weights);
  const Var total_or_one = where(total > 0, total, 1);
  bool is_right = differences.node == nullptr;
  const Var value = rebuilt(once.outputs[0], [&](const Node& node, const Vars& inputs) -> std::optional<Vars> {
    const Var output = graph.var(node.first_output);
    std::optional<Vars> outputs;
    if (std::ranges::count(flow.totals(), &node) > 0) {
      outputs = weighted_total(flow, node, inputs, weights);
    } else if (differences.numbers.contains(output.id())) {
      outputs = weighted_count(output, differences.numbers.at(output.id()), once.samples(), total_or_one);
    } else {
      // A weighted total need not be a whole number, so it must not be cast to one.
      const bool is_weighted = !std::ranges::equal(inputs, node.inputs, {}, &Var::id);
      if (is_weighted && output.dtype() == DType::i64 && !flow.place(output.id()).has_axis()) is_right = false;
      return std::nullopt;
    }
    is_right = is_right && outputs;
    return outputs;
  });
  return is_right ? std::optional(where(total > 0, value, 0)) : std::nullopt;
}

/// Any other, such as an op of the user's, is called on each sample alone. That is right if the metric is the mean or
/// the sum of those values, which only running it can show.
Var by_samples(const MetricOfSamples& metric, const std::string& name, const TracedBatch& batch, const Var& weights) {
  const Var each = vmap([&](const Vars& sample) { return metric(sample); }, batch.inputs, {.keep_axis = true})[0];
  DType roughest = DType::f64;
  for_each_live(batch.outputs, [&](const Node& node) {
    const DType dtype = weights.graph().type(node.first_output).dtype;
    if (is_floating(dtype) && size_of(dtype) < size_of(roughest)) roughest = dtype;
  });
  const Var is_mean = agree(mean(each), batch.outputs[0], mean(abs(each)), roughest);
  const Var is_sum = agree(sum(each), batch.outputs[0], sum(abs(each)), roughest);
  const Var total = sum(weights);
  const Var value = sum(weights * where(weights > 0, each, 0)) / where(is_mean & (total > 0), total, 1);
  return guarded(value, is_mean | is_sum, "the " + name,
                 "sample weights cannot be applied to it, as it mixes the samples by more than sums, means and maxima. "
                 "Pass the weights to a JointLoss as one more target");
}

}  // namespace

Var with_sample_weights(const MetricOfSamples& metric, const std::string& name, const Vars& samples,
                        const Var& weights) {
  if (weights.size() < 2)  // an axis of size 1 cannot be followed
    return with_sample_weights(metric, name, doubled(samples), with_rows_added(weights, 2 - weights.size()));
  std::optional<TracedBatch> twice;
  try {
    const Graph::Transaction never_committed(weights.graph());  // so that both traces start from the same state
    twice = trace_of(metric, doubled(samples));
  } catch (const Error&) {  // it takes only some counts of samples
    twice.reset();
  }
  const TracedBatch once = trace_of(metric, samples);
  const std::optional<Var> value = twice ? by_totals(once, *twice, weights) : std::nullopt;
  return value ? *value : by_samples(metric, name, once, weights);
}

Var rebuilt(const Var& root, const std::function<std::optional<Vars>(const Node&, const Vars&)>& replace) {
  const Graph& graph = root.graph();
  return transform({root}, graph, [&](const Node& node, const Vars& inputs) {
    if (std::optional<Vars> outputs = replace(node, inputs)) return *outputs;
    return std::ranges::equal(inputs, node.inputs, {}, &Var::id) ? graph.outputs_of(node) : graph.add(node.op, inputs);
  })[0];
}

Var with_moments_as_sums(const Var& root, Id first) {
  const Graph& graph = root.graph();
  return rebuilt(root, [&](const Node& node, const Vars& inputs) -> std::optional<Vars> {
    if (graph.producer(node.first_output) < first || !is_moments(node.op)) return std::nullopt;
    const Var x = cast(inputs[0], DType::f64);
    Axes axes;
    for (const Index axis : all_axes(x.rank())) {
      if (graph.type(node.first_output).shape[axis] == 1) axes.push_back(axis);
    }
    const Var centre = mean(x, axes, {.keep_axes = true});
    return Vars{centre, mean(square(x - centre), axes, {.keep_axes = true})};
  });
}

}  // namespace cotan::detail_
