#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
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
Var term_of(const Var& mean, Growth growth) {
  const std::optional<Shard>& shard = mean.graph().options().shard;
  if (!shard || growth == Growth::sum) return mean;
  const double share = static_cast<double>(shard->count) / static_cast<double>(shard->total);
  return where(mean.graph().constant(share > 0 ? 1 : 0, DType::boolean), mean * share, 0);  // the mean of none is NaN
}

/// The metric's value as an f64 scalar. With `twice`, the batch is doubled first, which doubles a sum but not a mean.
Var batch_mean(const Metric& metric, Vars outputs, Vars targets, bool twice = false) {
  const Index samples = targets[0].size(0);
  for (Vars* list : {&outputs, &targets}) {
    for (Var& x : *list) x = twice && x.rank() > 0 && x.size(0) == samples ? concatenate({x, x}, 0) : x;
  }
  const Graph& graph = targets[0].graph();
  const auto* joint = metric.mean.target<JointLoss>();
  graph.require(joint != nullptr || (outputs.size() == 1 && targets.size() == 1), "the ", metric.name,
                " takes one output and one target, but there are ", outputs.size(), " and ", targets.size(),
                ": make it a JointLoss");
  const Var mean = joint != nullptr ? joint->mean(outputs, targets) : metric.mean(outputs[0], targets[0]);
  graph.require(mean.size() == 1, "the ", metric.name, " must be a single number, not ", mean.shape());
  return cast(reshape(mean, {}), DType::f64);
}

/// For a metric that is partly a sum: that part is what having each sample twice adds. The rest, such as a penalty on
/// the weights, is a mean. The sum is scaled so that `term_of` leaves it whole.
Var sum_and_mean(const Var& sum, const Var& mean) {
  const std::optional<Shard>& shard = sum.graph().options().shard;
  if (!shard || shard->count == 0 || sum.graph().phase() != Phase::train) return sum + mean;
  return sum * (static_cast<double>(shard->total) / static_cast<double>(shard->count)) + mean;
}

/// The metric as it would be if each sample were there as often as its weight says.
class WeightedSamples {
 public:
  explicit WeightedSamples(const Objective::Arguments& arguments)
      : outputs_(arguments.outputs),
        targets_(arguments.targets),
        weights_(cast(arguments.weights, DType::f64)),
        divisor_(context_of(weights_.graph()).divisor) {}

  Var value(const Metric& metric, Growth growth) const {
    const Var once = of_each_sample(metric, /*twice=*/false);
    if (growth == Growth::sum) return total(once);
    if (growth == Growth::none) return weighted_mean(total(once), sum(weights_));
    const Var added = of_each_sample(metric, /*twice=*/true) - once;
    return sum_and_mean(total(added), weighted_mean(total(once - added), sum(weights_)));
  }

 private:
  // A mean inside the metric, such as one with class weights, must divide by that of all samples and not by a sample's
  // own.
  Var of_each_sample(const Metric& metric, bool twice) const {
    const Vars each = with_divisors(metric, twice, [](const Var& own, std::size_t) { return own; });
    if (each.size() == 1) return each[0];
    const Var samples = divisor_(sum(weights_));
    Vars shared;
    for (const Var& inner : std::span(each).subspan(1))
      shared.push_back(divisor_(total(inner)) / where(samples > 0, samples, 1));
    return with_divisors(metric, twice,
                         [&](const Var& own, std::size_t i) { return cast(shared.at(i), own.dtype()); })[0];
  }

  Var total(const Var& each) const { return sum(weights_ * where(weights_ > 0, each, 0)); }

  /// For each sample: the metric, and then the total weight of each weighted mean inside it. Mean number i divides by
  /// `divisor(its weight, i)`.
  Vars with_divisors(const Metric& metric, bool twice,
                     const std::function<Var(const Var&, std::size_t)>& divisor) const {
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
      const Var value = batch_mean(metric, outputs, targets, twice);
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

/// In training a weighted mean spans the batches of all ranks. An evaluation merges the ranks' totals itself.
void set_divisor(const Graph& graph) {
  context_of(graph).divisor = graph.phase() == Phase::train ? shard_divisor : +[](const Var& weight) { return weight; };
}

bool are_labels(std::span<const Var> targets, std::span<const Var> outputs) {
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

Vars Objective::inputs_for(const Graph& graph, const Dataset& batch, Line line) {
  roles = roles_of(batch);
  return add_inputs(graph, tensor_types(batch.tensors()), line);
}

Objective::Arguments Objective::arguments_for(const Vars& batch, const Function& function) const {
  const auto first_target = batch.end() - static_cast<Index>(latest_.roles.after_inputs());
  return {function(Vars(batch.begin(), first_target)),
          Vars(first_target, first_target + static_cast<Index>(latest_.roles.targets_with_lengths())),
          latest_.roles.weighted ? batch.back() : Var()};
}

Vars Objective::outputs_for(const Vars& inputs) {
  Vars outputs = call_on_batch(model, inputs, latest_.roles);
  latest_.padded = append_lengths(outputs);
  return outputs;
}

Objective::Arguments Objective::predict(const Vars& batch) {
  latest_ = {batch[0].graph().phase(), roles, types_of(batch)};
  set_divisor(batch[0].graph());
  Arguments arguments = arguments_for(batch, [&](const Vars& inputs) { return outputs_for(inputs); });
  const auto has_samples = [&](const Var& y) { return y.rank() > 0 && y.size(0) == batch[0].size(0); };
  if (std::ranges::all_of(arguments.outputs, has_samples)) latest_.outputs = types_of(arguments.outputs);
  return arguments;
}

MetricBuilder Objective::builder_of(const Metric& metric, bool weighted, Growth growth) {
  return [this, metric, weighted, growth](Index samples) {
    const Graph graph(latest_.phase);
    const auto never_committed = std::make_shared<Graph::Transaction>(graph);
    const auto inputs_like = [&](Types types) {
      for (Type& type : types) type.shape[0] = samples;
      return add_inputs(graph, types, Line::current());
    };
    set_divisor(graph);
    Arguments arguments = arguments_for(inputs_like(latest_.batch), [&](const Vars& inputs) {
      return latest_.outputs.empty() ? outputs_for(inputs) : inputs_like(latest_.outputs);
    });
    if (!weighted) arguments.weights = {};
    return MetricValue{0, value(metric, arguments, growth), never_committed};
  };
}

// Finding the growth is costly, and matters only where weighted samples or the ranks' shards are put together.
Growth Objective::growth_of_parts(const Metric& metric, const Arguments& arguments) {
  const bool has_parts = arguments.weights.has_value() || arguments.targets[0].graph().options().shard;
  return has_parts ? growth_of(builder_of(metric, /*weighted=*/false, Growth::none)) : Growth::none;
}

Var Objective::value(const Metric& given, const Arguments& arguments, Growth growth) const {
  const Metric metric = masked_metric(given, latest_.padded, latest_.roles);
  set_divisor(arguments.targets[0].graph());
  if (arguments.weights.has_value()) return WeightedSamples(arguments).value(metric, growth);
  Var once = batch_mean(metric, arguments.outputs, arguments.targets);
  if (growth != Growth::partly || latest_.phase != Phase::train) return once;
  const Var added = batch_mean(metric, arguments.outputs, arguments.targets, /*twice=*/true) - once;
  return sum_and_mean(added, once - added);
}

Var Objective::value(const Metric& metric, const Arguments& arguments) {
  const Growth growth = growth_of_parts(metric, arguments);
  return term_of(value(metric, arguments, growth), growth);
}

bool Objective::takes_any_batch_size(const Metric& metric) {
  const auto elements = [&](Index samples) {
    const Graph graph = builder_of(metric, roles.weighted, Growth::none)(samples).value.graph();
    double count = 0;
    for (Id value = 0; value < graph.value_count(); ++value) count += static_cast<double>(graph.type(value).size());
    return count;
  };
  try {
    return !latest_.outputs.empty() && elements(120) + elements(360) <= 2 * elements(240);
  } catch (const std::exception&) {
    return false;  // it is written for one batch size
  }
}

double Objective::value_for(const Metric& metric, const Dataset& outputs, const CompileOptions& compiling, Line line) {
  const Graph graph(Phase::inference);
  const Vars inputs = inputs_for(graph, outputs, line);
  latest_ = {Phase::inference, roles, types_of(inputs), types_of(inputs)};
  latest_.outputs.resize(outputs.inputs().size());
  const Var result = value(metric, arguments_for(inputs, [](const Vars& given) { return given; }));
  Program program = compile(result, compiling);
  for (std::size_t i = 0; i < inputs.size(); ++i) program.set(inputs[i], outputs.tensors()[i]);
  program.fprop();
  return program.value(result).item();
}

Var Objective::loss(const Vars& batch) {
  Var result = value(metrics[0], predict(batch));
  require_no_stray_weights(result, model);
  return result;
}

Vars Objective::evaluation_outputs(const Vars& batch) {
  const Arguments arguments = predict(batch);
  const Graph& graph = batch[0].graph();
  const Id first_of_loss = graph.node_count();
  Vars values;
  const auto add = [&](const Metric& metric) {
    const Growth growth = growth_of_parts(metric, arguments);
    const MetricValue of_batch{latest_.outputs.empty() ? 0 : first_of_loss, value(metric, arguments, growth)};
    const Vars own = with_totals(term_of(of_batch.value, growth), of_batch, builder_of(metric, roles.weighted, growth));
    if (own.size() == 1 && takes_any_batch_size(metric)) need_all_outputs_.insert(metric.name);
    std::ranges::copy(own, std::back_inserter(values));
  };
  std::ranges::for_each(metrics, add);
  if (are_labels(std::span(arguments.targets).first(roles.targets),
                 std::span(arguments.outputs).first(arguments.outputs.size() - latest_.padded.size())) &&
      std::ranges::count(metrics, "accuracy", &Metric::name) == 0)
    add({"accuracy", accuracy_for_loss(graph, first_of_loss)});
  return values;
}

Growth Objective::growth() {
  if (!growth_) growth_ = growth_of(builder_of(metrics[0], /*weighted=*/false, Growth::none));
  return *growth_;
}

}  // namespace cotan::detail
