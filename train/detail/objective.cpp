#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/vmap.hpp>
#include <cotan/train/detail/objective.hpp>
#include <unordered_set>

namespace cotan::detail {
namespace {

/// The accuracy of the labels that the graph's loss does not ignore.
Loss accuracy_for_loss(const Graph& graph, Id first_of_loss) {
  std::optional<Index> ignore;
  for (Id id = first_of_loss; id < graph.node_count() && !ignore; ++id) {
    if (const auto* ignored = op_cast<detail::IsIgnored>(graph.node(id).op)) ignore = ignored->label;
  }
  return [=](const Var& scores, const Var& labels) { return accuracy(scores, labels, 1, ignore); };
}

/// A process's term of the mean over the whole batch, from the mean over its own samples. It must be weighted before it
/// is differentiated, because synchronized batch norm mixes the gradients of all processes.
Var term_of(const Var& mean, bool is_sum) {
  const std::optional<Shard>& shard = mean.graph().options().shard;
  if (!shard || is_sum) return mean;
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

/// The metric as it would be if each sample were there as often as its weight says.
class WeightedSamples {
 public:
  WeightedSamples(const Objective::Arguments& arguments, std::function<Var(const Var&)>& divisor)
      : outputs_(arguments.outputs),
        targets_(arguments.targets),
        weights_(cast(arguments.weights, DType::f64)),
        divisor_(divisor) {}

  // A mean inside the metric, such as one with class weights, must divide by that of all samples and not by a sample's
  // own.
  Var value(const Metric& metric, bool is_sum) const {
    Vars each = of_each_sample(metric, [](const Var& own, std::size_t) { return own; });
    if (each.size() > 1) {
      const Var samples = divisor_(sum(weights_));
      Vars shared;
      for (const Var& inner : std::span(each).subspan(1))
        shared.push_back(divisor_(total(inner)) / where(samples > 0, samples, 1));
      each = of_each_sample(metric, [&](const Var& own, std::size_t i) { return cast(shared.at(i), own.dtype()); });
    }
    return is_sum ? total(each[0]) : weighted_mean(total(each[0]), sum(weights_));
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
      auto outer = std::exchange(divisor_, [&](const Var& weight) {
        results.push_back(cast(weight, DType::f64));
        return divisor(weight, results.size() - 2);
      });
      const Var value = batch_mean(metric, outputs, targets);
      divisor_ = std::move(outer);
      results[0] = value;
      return results;
    };
    return vmap(of_sample, stacks, {.keep_axis = true});
  }

  const Vars& outputs_;
  const Vars& targets_;
  Var weights_;
  std::function<Var(const Var&)>& divisor_;
};

bool are_labels(const Vars& targets, const Vars& outputs) {
  if (targets.size() != 1 || outputs.size() != 1) return false;
  const Shape& shape = outputs[0].shape();
  return targets[0].dtype() == DType::i64 && !shape.empty() && shape.back() > 1 &&
         targets[0].shape() == shape.slice(0, shape.size() - 1);
}

/// A weight that the loss depends on, and that is not the model's, would stay as it is without a word.
void require_no_stray_weights(const Var& loss, const Layer& model) {
  const Graph& graph = loss.graph();
  std::unordered_set<const void*> own;
  for (const Parameter& parameter : model.everything()) own.insert(parameter.identity());
  std::vector<bool> has_gradient(graph.node_count());
  has_gradient[graph.producer(loss.id())] = true;
  for (Id id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.node(id);
    if (!has_gradient[id] || op_cast<StopGradient>(node.op) != nullptr) continue;
    for (const Id input : node.inputs) {
      if (is_floating(graph.type(input).dtype)) has_gradient[graph.producer(input)] = true;
    }
    const auto* read = op_cast<Read>(node.op);
    if (read == nullptr || !read->parameter.trainable() || own.contains(read->parameter.identity())) continue;
    require(
        graph.read(read->parameter.frozen()), graph.describe(node),
        ": the loss uses it, but it is no part of the model, so it would never be trained. To train it, put it in the "
        "model, whose outputs a JointLoss gets. To keep it as it is, freeze it");
  }
}

}  // namespace

Objective::Objective(Layer given_model, Loss loss, const std::vector<Metric>& more)
    : model(std::move(given_model)), metrics{{"loss", std::move(loss)}} {
  for (const Metric& metric : more) {
    require(std::ranges::count(metrics, metric.name, &Metric::name) == 0, "two metrics are named '", metric.name, "'");
    metrics.push_back(metric);
  }
}

GraphOptions Objective::options(std::uint64_t seed, const std::optional<StreamState>& stream) const {
  return {.seed = seed, .divisor = std::cref(divisor_), .stream = stream};
}

Vars Objective::inputs_for(const Graph& graph, const Dataset& batch, Line line) {
  roles = roles_of(batch);
  Types types;
  for (const Tensor& tensor : batch.tensors()) types.push_back(tensor.type());
  return add_inputs(graph, types, line);
}

Objective::Arguments Objective::arguments_for(const Vars& batch, const Function& function) const {
  const auto first_target = batch.end() - static_cast<Index>(latest_.roles.after_inputs());
  return {function(Vars(batch.begin(), first_target)),
          Vars(first_target, first_target + static_cast<Index>(latest_.roles.targets)),
          latest_.roles.weighted ? batch.back() : Var()};
}

Objective::Arguments Objective::predict(const Vars& batch) {
  latest_ = {batch[0].graph().phase(), roles, types_of(batch)};
  reset_divisor();
  Arguments arguments = arguments_for(batch, [&](const Vars& inputs) { return model.call(inputs); });
  const auto has_samples = [&](const Var& y) { return y.rank() > 0 && y.size(0) == batch[0].size(0); };
  if (std::ranges::all_of(arguments.outputs, has_samples)) latest_.outputs = types_of(arguments.outputs);
  return arguments;
}

// An evaluation merges the totals of all ranks itself.
void Objective::reset_divisor() {
  divisor_ = [this](const Var& weight) { return latest_.phase == Phase::train ? shard_divisor(weight) : weight; };
}

Remeasure Objective::again(const Metric& metric, bool weighted, bool is_sum) {
  const auto build = [this, metric, weighted, is_sum](const Graph& graph, Index samples) {
    const auto inputs_like = [&](Types types) {
      for (Type& type : types) type.shape[0] = samples;
      return add_inputs(graph, types, Line::current());
    };
    reset_divisor();
    Arguments arguments = arguments_for(inputs_like(latest_.batch), [&](const Vars& inputs) {
      return latest_.outputs.empty() ? model.call(inputs) : inputs_like(latest_.outputs);
    });
    if (!weighted) arguments.weights = {};
    return Measure{0, value(metric, arguments, is_sum)};
  };
  return {latest_.phase, options(0), build};
}

// It matters only where a batch is put together from parts.
bool Objective::adds_parts(const Metric& metric, const Arguments& arguments) {
  const bool has_parts = arguments.weights.has_value() || arguments.targets[0].graph().options().shard;
  return has_parts && growth_of(again(metric, /*weighted=*/false, /*is_sum=*/false)) == Growth::sum;
}

Var Objective::value(const Metric& metric, const Arguments& arguments, bool is_sum) {
  reset_divisor();
  return arguments.weights.has_value() ? WeightedSamples(arguments, divisor_).value(metric, is_sum)
                                       : batch_mean(metric, arguments.outputs, arguments.targets);
}

Var Objective::value(const Metric& metric, const Arguments& arguments) {
  const bool is_sum = adds_parts(metric, arguments);
  return term_of(value(metric, arguments, is_sum), is_sum);
}

Var Objective::loss(const Vars& batch) {
  Var result = value(metrics[0], predict(batch));
  require_no_stray_weights(result, model);
  return result;
}

Vars Objective::measures(const Vars& batch) {
  const Arguments arguments = predict(batch);
  const Graph& graph = batch[0].graph();
  const Id first_of_loss = graph.node_count();
  Vars values;
  const auto add = [&](const Metric& metric) {
    const bool is_sum = adds_parts(metric, arguments);
    const Measure measure{latest_.outputs.empty() ? 0 : first_of_loss, value(metric, arguments, is_sum)};
    std::ranges::copy(pooled(term_of(measure.value, is_sum), measure, again(metric, roles.weighted, is_sum)),
                      std::back_inserter(values));
  };
  std::ranges::for_each(metrics, add);
  if (are_labels(arguments.targets, arguments.outputs) && std::ranges::count(metrics, "accuracy", &Metric::name) == 0)
    add({"accuracy", accuracy_for_loss(graph, first_of_loss)});
  return values;
}

Growth Objective::growth() {
  if (!growth_) growth_ = growth_of(again(metrics[0], /*weighted=*/false, /*is_sum=*/false));
  return *growth_;
}

}  // namespace cotan::detail
