#include <cotan/ops/nodes/loss.hpp>
#include <cotan/train/detail/objective.hpp>

namespace cotan::detail {
namespace {

/// The accuracy of the labels that the graph's loss does not ignore.
Var accuracy_for_loss(const Var& scores, const Var& labels, Id first_of_loss) {
  for (Id id = first_of_loss; id < labels.graph().node_count(); ++id) {
    if (const auto* ignored = op_cast<detail::IsIgnored>(labels.graph().node(id).op))
      return accuracy(scores, labels, 1, ignored->label);
  }
  return accuracy(scores, labels);
}

/// A process's term of the mean over the whole batch, from the mean over its own samples. It must be weighted before it
/// is differentiated, because synchronized batch norm mixes the gradients of all processes.
Var term_of(const Var& mean) {
  const std::optional<Shard>& shard = mean.graph().options().shard;
  if (!shard) return mean;
  const double share = static_cast<double>(shard->count) / static_cast<double>(shard->total);
  return where(mean.graph().constant(share > 0 ? 1 : 0, DType::boolean), mean * share, 0);  // the mean of none is NaN
}

}  // namespace

Objective::Objective(Layer given_model, Loss loss, const std::vector<Metric>& more)
    : model(std::move(given_model)), metrics{{"loss", std::move(loss)}} {
  for (const Metric& metric : more) {
    require(std::ranges::count(metrics, metric.name, &Metric::name) == 0, "two metrics are named '", metric.name, "'");
    metrics.push_back(metric);
  }
}

Vars Objective::measure(const Vars& batch) {
  if (batch[0].graph().phase() == Phase::inference) divisors.start(batch[0].size(0));
  const Vars outputs = model.call(Vars(batch.begin(), batch.end() - 1));
  const Var& target = batch.back();
  const Graph& graph = target.graph();
  graph.require(outputs.size() == 1, "a trainer's model must have one output, not ", outputs.size());
  const Shape& shape = outputs[0].shape();
  const bool has_labels = target.dtype() == DType::i64 && !shape.empty() && shape.back() > 1 &&
                          target.shape() == shape.slice(0, shape.size() - 1);
  const Id first_of_loss = graph.node_count();
  Vars values;
  for (const Metric& metric : std::span(metrics).first(graph.phase() == Phase::train ? 1 : metrics.size())) {
    values.push_back(term_of(cast(metric.mean(outputs[0], target), DType::f64)));
    graph.require(values.back().size() == 1, "the ", metric.name, " must be a single number, not ",
                  values.back().shape());
  }
  if (has_labels && graph.phase() == Phase::inference && std::ranges::count(metrics, "accuracy", &Metric::name) == 0)
    values.push_back(term_of(accuracy_for_loss(outputs[0], target, first_of_loss)));
  return values;
}

}  // namespace cotan::detail
