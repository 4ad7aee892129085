#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/train/detail/model_trials.hpp>
#include <cotan/train/detail/objective.hpp>
#include <cotan/train/detail/weights.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

/// The accuracy of the labels that the graph's loss does not ignore.
Loss accuracy_for_loss(const Graph& graph, Id first_of_loss) {
  std::optional<Index> ignore;
  for (Id id = first_of_loss; id < graph.node_count() && !ignore; ++id) {
    if (const auto* ignored = op_cast<detail_::IsIgnored>(graph.node(id).op)) ignore = ignored->label;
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

/// The metric's value as an f64 scalar.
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

/// The samples of all ranks, in order.
Var of_all_ranks(const Var& x, const Shard& shard) {
  Dims before = Dims::filled(x.rank(), 0);
  Dims after = before;
  before[0] = shard.first;
  after[0] = shard.total - shard.first - shard.count;
  const DType summable = x.dtype() == DType::boolean ? DType::f32 : compute_dtype(x.dtype());
  return cast(shard.sum(pad(cast(x, summable), before, after)), x.dtype());
}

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
  Arguments arguments = arguments_for(batch, [&](const Vars& inputs) {
    Vars outputs =
        roles.weighted ? call_weighted(model, inputs, roles, batch.back()) : call_on_batch(model, inputs, roles);
    latest_.padded = append_lengths(outputs);
    const ModelTrials trials{model, inputs, roles};
    latest_.sample_axes = trials.sample_axes(std::span(outputs).first(outputs.size() - latest_.padded.size()));
    latest_.sample_axes.resize(outputs.size());  // lengths have just that axis
    if (batch[0].graph().options().shard) trials.check_for_ranks(latest_.sample_axes);
    if (!roles.weighted || !trials.check_for_weights(latest_.sample_axes) || batch[0].size(0) < 2) return outputs;
    const Var passes = SampleFlow({batch, outputs}).test_of_unknown();
    for (Var& y : outputs) y = guarded(y, passes, "sample weights", "an op without the member axes mixes the samples");
    return outputs;
  });
  if (std::ranges::all_of(latest_.sample_axes, [](int axis) { return axis == 0; }))
    latest_.outputs = types_of(arguments.outputs);
  return arguments;
}

MetricBuilder Objective::builder_of(const Metric& metric, bool weighted, bool for_ranks) {
  return [this, metric, weighted, for_ranks](Index samples) {
    const Graph graph(latest_.phase);
    const auto never_committed = std::make_shared<Graph::Transaction>(graph);
    Vars all;
    const auto inputs_like = [&](Types types) {
      for (Type& type : types) type.shape[0] = samples;
      Vars inputs = add_inputs(graph, types, Line::current());
      all.insert(all.end(), inputs.begin(), inputs.end());
      return inputs;
    };
    if (for_ranks) {
      context_of(graph).divisor = [samples](const Var& weight) {
        return weight.graph().constant(static_cast<double>(samples), weight.dtype());
      };
    }
    Arguments arguments = arguments_for(inputs_like(latest_.batch), [&](const Vars& inputs) {
      return latest_.outputs.empty() ? outputs_for(inputs) : inputs_like(latest_.outputs);
    });
    if (!weighted) arguments.weights = {};
    const Var result = own_value(metric, arguments);
    return MetricValue{0, result, never_committed, all};
  };
}

std::optional<SampleFlow> Objective::flow_through(const Metric& metric) {
  if (latest_.outputs.empty()) return std::nullopt;  // the trial would hold the model too
  try {
    const MetricValue trial = builder_of(metric, /*weighted=*/false)(trial_samples);
    return SampleFlow({trial.inputs, {with_moments_as_sums(trial.value, 0)}});
  } catch (const std::exception&) {
    return std::nullopt;  // it is written for one batch size
  }
}

// It depends on trials alone, so ranks with shards of any sizes agree on it.
Growth Objective::growth_over_ranks(const Metric& metric) {
  const std::optional<SampleFlow> flow = flow_through(metric);
  const auto is_exchange = [](const Node& node) { return node.op->name() == "all_sum"; };
  if (flow && has_node(flow->graph(), is_exchange)) return Growth::mean;  // it gathers the samples itself
  if (flow && (flow->mixer() != nullptr || !flow->unknown().empty())) return Growth::unknown;
  return growth_of(builder_of(metric, /*weighted=*/false, /*for_ranks=*/true));
}

Var Objective::own_value(const Metric& given, const Arguments& arguments) const {
  const Metric metric = masked_metric(given, latest_.padded, latest_.roles);
  if (!arguments.weights.has_value()) return batch_mean(metric, arguments.outputs, arguments.targets);
  const Vars swapped = with_samples_swapped(arguments.outputs, latest_.sample_axes);
  Vars all = arguments.targets;
  for (std::size_t i = 0; i < swapped.size(); ++i) {
    if (latest_.sample_axes[i] >= 0) all.push_back(swapped[i]);
  }
  const auto of_samples = [&](const Vars& samples) {
    auto next = samples.begin() + std::ssize(arguments.targets);
    const Vars targets(samples.begin(), next);
    Vars outputs = swapped;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (latest_.sample_axes[i] >= 0) outputs[i] = *next++;
    }
    return batch_mean(metric, with_samples_swapped(outputs, latest_.sample_axes), targets);
  };
  return with_sample_weights(of_samples, metric.name, all, cast(arguments.weights, DType::f64));
}

Var Objective::term_of_gathered(const Metric& metric, Arguments arguments) const {
  const Graph graph = arguments.targets[0].graph();
  const Shard& shard = *graph.options().shard;
  Vars outputs = with_samples_swapped(arguments.outputs, latest_.sample_axes);
  for (auto axis = latest_.sample_axes.begin(); Var & y : outputs) {
    if (*axis++ >= 0) {
      y = of_all_ranks(y, shard);
      continue;
    }
    for_each_live({y}, [&](const Node& node) {
      graph.require(op_cast<Input>(node.op) == nullptr, "the ", metric.name,
                    " has sample weights or is no plain mean or sum, so the ranks must gather the model's outputs, but "
                    "no axis of ",
                    y.type(), " counts the samples");
    });
  }
  arguments.outputs = with_samples_swapped(outputs, latest_.sample_axes);
  for (Var& target : arguments.targets) target = of_all_ranks(target, shard);
  if (arguments.weights.has_value()) arguments.weights = of_all_ranks(arguments.weights, shard);
  const auto outer = std::exchange(context_of(graph).divisor, std::identity());
  const Var whole = own_value(metric, arguments);
  context_of(graph).divisor = outer;
  return whole / shard.ranks;
}

Var Objective::value(const Metric& metric, const Arguments& arguments) {
  const Graph& graph = arguments.targets[0].graph();
  set_divisor(graph);
  if (!graph.options().shard) return own_value(metric, arguments);
  const Growth growth = arguments.weights.has_value() ? Growth::other : growth_over_ranks(metric);
  return growth == Growth::mean || growth == Growth::sum ? term_of(own_value(metric, arguments), growth)
                                                         : term_of_gathered(metric, arguments);
}

bool Objective::takes_any_batch_size(const Metric& metric) {
  const auto elements = [&](Index samples) {
    const Graph graph = builder_of(metric, roles.weighted)(samples).value.graph();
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
  latest_.sample_axes.resize(outputs.inputs().size());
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

Vars Objective::term_and_totals(const Metric& metric, const Arguments& arguments, Id first) {
  const Graph& graph = arguments.targets[0].graph();
  const std::optional<Shard>& shard = graph.options().shard;
  const Growth growth = shard ? growth_over_ranks(metric) : Growth::mean;
  if (growth == Growth::unknown) return without_totals(term_of_gathered(metric, arguments));
  Var own;
  try {
    own = own_value(metric, arguments);
  } catch (const Error&) {
    if (!shard || shard->count > 0) throw;
    return without_totals(graph.constant(0, DType::f64));  // no samples have no maximum
  }
  const std::optional<SampleFlow> flow = flow_through(metric);
  if (flow && flow->mixer() != nullptr) return without_totals(own);
  return with_totals(term_of(own, growth), {first, own}, builder_of(metric, roles.weighted));
}

Vars Objective::evaluation_outputs(const Vars& batch) {
  const Arguments arguments = predict(batch);
  const Graph& graph = batch[0].graph();
  const Id first_of_loss = graph.node_count();
  Vars values;
  const auto add = [&](const Metric& metric) {
    const Vars own = term_and_totals(metric, arguments, latest_.outputs.empty() ? 0 : first_of_loss);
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

bool Objective::is_summed() {
  if (!growth_) growth_ = growth_of(builder_of(metrics[0], /*weighted=*/false));
  return growth_ == Growth::sum || growth_ == Growth::partly;
}

}  // namespace cotan::detail_
