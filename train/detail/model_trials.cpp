#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/train/detail/cutting.hpp>
#include <cotan/train/detail/model_trials.hpp>
#include <cotan/train/detail/totals.hpp>

namespace cotan::detail_ {

Vars call_weighted(const Layer& model, const Vars& inputs, const Roles& roles, const Var& weights) {
  const Var wide = cast(weights, DType::f64);
  GraphContext& context = context_of(wide.graph());
  context.sample_weights = &wide;
  const auto forget = [](GraphContext* told) { told->sample_weights = nullptr; };
  const std::unique_ptr<GraphContext, decltype(forget)> until_return(&context, forget);
  return call_on_batch(model, inputs, roles);
}

std::optional<TracedBatch> ModelTrials::trace(const Graph& graph, Index samples) const {
  const Graph::Transaction never_committed(graph);
  context_of(graph).skips_weighted_norms = true;
  Types types = types_of(inputs);
  types.push_back({DType::f64, {samples}});
  for (Type& type : types) type.shape[0] = samples;
  try {
    const Vars batch = add_inputs(graph, types, inputs[0].node().origin.line);
    return TracedBatch{batch, call_weighted(model, {batch.begin(), batch.end() - 1}, roles, batch.back())};
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

// Among several outputs, one may have the batch's size by chance, as a learned number for each class may.
std::vector<int> ModelTrials::sample_axes(std::span<const Var> outputs) const {
  const Index samples = inputs[0].size(0);
  const Graph graph(inputs[0].graph().phase());
  const Vars more = outputs.size() > 1 ? trace(graph, samples + 2).value_or(TracedBatch()).outputs : Vars();
  const auto has_size = [](const Var& y, int axis, Index size) { return axis < y.rank() && y.size(axis) == size; };
  std::vector<int> axes;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto counts_samples = [&](int axis) {
      return has_size(outputs[i], axis, samples) &&
             (i < more.size() ? has_size(more[i], axis, samples + 2) : axis == 0);
    };
    int axis = 0;
    while (axis < outputs[i].rank() && !counts_samples(axis)) ++axis;
    axes.push_back(axis < outputs[i].rank() ? axis : -1);
  }
  return axes;
}

Vars with_samples_swapped(Vars outputs, std::span<const int> sample_axes) {
  for (std::size_t i = 0; i < std::min(outputs.size(), sample_axes.size()); ++i) {
    if (sample_axes[i] <= 0) continue;
    Axes order = all_axes(outputs[i].rank());
    std::swap(order[0], order[sample_axes[i]]);
    outputs[i] = transpose(outputs[i], order);
  }
  return outputs;
}

bool ModelTrials::check_for_weights(std::span<const int> sample_axes) const {
  const Phase phase = inputs[0].graph().phase();
  const Index samples = std::max<Index>(inputs[0].size(0), 2);
  std::optional<TracedBatch> once = trace(Graph(phase), samples);
  if (!once) return false;  // it is written for one sample
  std::optional<TracedBatch> twice = trace(Graph(phase), 2 * samples);
  once->outputs = with_samples_swapped(once->outputs, sample_axes);
  if (twice) twice->outputs = with_samples_swapped(twice->outputs, sample_axes);
  const SampleFlow flow(*once);
  const std::optional<std::string> why = flow.why_mixed(twice.value_or(*once), value_of_constants);
  require(!why, why.value_or(""),
          ", so sample weights cannot count as repeats would. Only the model's batch norms and the loss may do that. "
          "Move it to the loss, or pass the weights to a JointLoss as one more target");
  return twice && !flow.unknown().empty();
}

// In inference no batch norm mixes, on whichever axis it has the samples. Joining or indexing along them may be undone
// later, as when two views share an encoder, so only a total or an op that keeps its one input's type is sure to mix.
void ModelTrials::check_for_ranks(std::span<const int> sample_axes) const {
  Shard shard = *inputs[0].graph().options().shard;
  shard = {shard.rank, shard.ranks, 0, trial_samples, trial_samples, shard.sum};
  const Graph graph(Phase::inference, {.shard = shard});
  const std::optional<TracedBatch> all = trace(graph, trial_samples);
  if (!all || has_node(graph, [](const Node& node) { return node.op->name() == "all_sum"; })) return;
  TracedBatch of_samples{all->inputs, {}};
  for (std::size_t i = 0; i < std::min(all->outputs.size(), sample_axes.size()); ++i) {
    if (sample_axes[i] >= 0) of_samples.outputs.push_back(all->outputs[i]);
  }
  const SampleFlow flow(of_samples);
  const Node* const node = flow.totals().empty() ? flow.mixer() : flow.totals()[0];
  if (node == nullptr || (node == flow.mixer() && graph.input_types(*node) != graph.output_types(*node))) return;
  fail(graph.describe(*node), " mixes the samples, but each rank has only its part of them. Move it to the loss, or ",
       "gather them with Team::all_gather");
}

}  // namespace cotan::detail_
