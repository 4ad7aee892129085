#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/vmap.hpp>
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

Var batch_mean(const Metric& metric, const Vars& outputs, const Vars& targets) {
  const Graph& graph = targets[0].graph();
  const auto* joint = metric.mean.target<JointLoss>();
  graph.require(joint != nullptr || (outputs.size() == 1 && targets.size() == 1), "the ", metric.name,
                " takes one output and one target, but there are ", outputs.size(), " and ", targets.size(),
                ": make it a JointLoss");
  const Var mean = joint != nullptr ? joint->mean(outputs, targets) : metric.mean(outputs[0], targets[0]);
  graph.require(mean.size() == 1, "the ", metric.name, " must be a single number, not ", mean.shape());
  return cast(reshape(mean, {}), DType::f64);
}

/// The mean as it would be if each sample were there as often as its weight says.
class WeightedSamples {
 public:
  WeightedSamples(const Vars& outputs, const Vars& targets, const Var& weights, Divisors& divisors)
      : outputs_(outputs), targets_(targets), weights_(cast(weights, DType::f64)), divisors_(divisors) {}

  // A mean inside the metric, such as one with class weights, must divide by that of all samples and not by a sample's
  // own.
  Var mean(const Metric& metric) const {
    Vars each = of_each_sample(metric, [](const Var& own, std::size_t) { return own; });
    if (each.size() > 1) {
      const Var samples = divisors_(sum(weights_));
      Vars shared;
      for (const Var& inner : std::span(each).subspan(1))
        shared.push_back(divisors_(total(inner)) / where(samples > 0, samples, 1));
      each = of_each_sample(metric, [&](const Var& own, std::size_t i) { return cast(shared.at(i), own.dtype()); });
    }
    return weighted_mean(total(each[0]), sum(weights_));
  }

 private:
  Var total(const Var& each) const { return sum(weights_ * where(weights_ > 0, each, 0)); }

  /// The metric, and then the total weight of each weighted mean inside it.
  Vars of_each_sample(const Metric& metric, const std::function<Var(const Var&, std::size_t)>& divisor) const {
    const auto has_samples = [&](const Var& y) { return y.rank() > 0 && y.size(0) == weights_.size(); };
    Vars stacks = targets_;
    std::ranges::copy_if(outputs_, std::back_inserter(stacks), has_samples);
    const auto of_sample = [&](const Vars& sample) {
      auto next = sample.begin() + std::ssize(targets_);
      const Vars targets(sample.begin(), next);
      Vars outputs = outputs_;
      for (Var& output : outputs) output = has_samples(output) ? *next++ : output;
      Vars results(1);
      divisors_.instead = [&](const Var& weight) {
        results.push_back(cast(weight, DType::f64));
        return divisor(weight, results.size() - 2);
      };
      const Var value = batch_mean(metric, outputs, targets);
      divisors_.instead = nullptr;
      results[0] = value;
      return results;
    };
    return vmap(of_sample, stacks, {.keep_axis = true});
  }

  const Vars& outputs_;
  const Vars& targets_;
  Var weights_;
  Divisors& divisors_;
};

bool are_labels(const Vars& targets, const Vars& outputs) {
  if (targets.size() != 1 || outputs.size() != 1) return false;
  const Shape& shape = outputs[0].shape();
  return targets[0].dtype() == DType::i64 && !shape.empty() && shape.back() > 1 &&
         targets[0].shape() == shape.slice(0, shape.size() - 1);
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
  const Graph& graph = batch[0].graph();
  const bool evaluates = graph.phase() == Phase::inference;
  divisors.start(evaluates ? std::optional(batch[0].size(0)) : std::nullopt);
  const auto first_target = batch.end() - static_cast<Index>(roles.after_inputs());
  const Vars targets(first_target, first_target + static_cast<Index>(roles.targets));
  const Vars outputs = model.call(Vars(batch.begin(), first_target));

  const Id first_of_loss = graph.node_count();
  Vars values;
  const auto add = [&](const Metric& metric) {
    values.push_back(term_of(roles.weighted ? WeightedSamples(outputs, targets, batch.back(), divisors).mean(metric)
                                            : batch_mean(metric, outputs, targets)));
  };
  std::ranges::for_each(std::span(metrics).first(evaluates ? metrics.size() : 1), add);
  if (evaluates && are_labels(targets, outputs) && std::ranges::count(metrics, "accuracy", &Metric::name) == 0)
    add({"accuracy",
         [&](const Var& scores, const Var& labels) { return accuracy_for_loss(scores, labels, first_of_loss); }});
  return values;
}

}  // namespace cotan::detail
