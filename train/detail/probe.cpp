#include <cmath>
#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/run/draws.hpp>
#include <cotan/train/detail/optimizer.hpp>
#include <cotan/train/detail/probe.hpp>

namespace cotan::detail_ {
namespace {

/// One of the things that a probe measures, and the words for a change in it.
struct Probed {
  const char* name;
  const char* meaning;
  /// With the same threads and instruction set, and with others.
  double tolerance, loose_tolerance;
};

// Gradients have wide tolerances, since rounding can take a value across a kink, where the gradient jumps.
constexpr std::array<Probed, 7> probed{
    {{"outputs", "the model: it gives other outputs for the same weights", 1e-4, 1e-2},
     {"loss", "the loss", 1e-5, 1e-3},
     {"penalty", "the loss: its penalty on the weights is another", 1e-4, 0.5},
     {"metrics", "a metric", 1e-4, 1e-3},
     {"state", "the model: it updates its state in another way", 1e-4, 1e-2},
     {"gradient", "the model or the loss: the gradient is another", 1e-2, 0.5},
     {"rule", "the optimizer's rule", 1e-4, 1e-2}}};

/// Replaces the values of the model's outputs by noise, and still passes gradients to them. Numbers between 0 and 1
/// suit any loss, and `large` ones show how it treats large errors.
Objective::Arguments with_noise_for_outputs(Objective::Arguments arguments, bool large) {
  std::uint64_t seed = 0;
  for (Var& y : arguments.outputs) {
    if (!is_floating(y.dtype())) continue;
    const Tensor noise = rand_uniform(y.shape(), large ? -50 : 0.05, large ? 50 : 0.95, ++seed, y.dtype());
    y = where(is_finite(y), y - stop_gradient(y) + y.graph().constant(noise), y);
  }
  return arguments;
}

/// A weight matrix is scaled by its fan-in, so that activations stay near 1. All else is positive, as a variance is.
Tensor made_up_value(const Parameter& parameter, const Type& type, std::uint64_t seed) {
  if (!is_floating(type.dtype) || type.size() == 0) return Tensor(type);
  if (type.rank() < 2 || !parameter.trainable()) return rand_uniform(type.shape, 0.25, 1, seed, type.dtype);
  const double limit = std::sqrt(3.0 * static_cast<double>(type.shape[0]) / static_cast<double>(type.size()));
  return rand_uniform(type.shape, -limit, limit, seed, type.dtype);
}

/// The moves and the state after three steps of a user's rule, on made-up weights like the smallest of each rank.
Vars try_custom_rule(const OptimizerRule& rule, const Graph& graph, const Parameters& parameters) {
  if (!rule.custom) return {};
  std::map<int, Parameter> smallest;
  for (const Parameter& parameter : parameters) {
    Parameter& kept = smallest.try_emplace(parameter.value().rank(), parameter).first->second;
    if (parameter.value().size() < kept.value().size()) kept = parameter;
  }
  Vars results;
  for (const auto& [rank, like] : smallest) {
    const Type& type = like.value().type();
    Parameters slots{Parameter(randn(type.shape, 0, type.dtype), like.role()).named(like.name())};
    for (const std::string& name : rule.state) slots.push_back(Parameter(Role::state).named(name));
    Vars gradients;
    for (const std::uint64_t seed : {1, 2, 3}) gradients.push_back(graph.constant(randn(type.shape, seed, type.dtype)));
    const Var rate = graph.constant(0.5, DType::f64);
    for (const auto& [place, value] : rule.call_custom(slots, gradients, rate, rule.weight_decay))
      results.push_back(place == 0 ? value - graph.parameter(slots[0]) : value);
  }
  return results;
}

/// What `roots` are for this batch and made-up parameters.
std::vector<Tensor> made_up_results(const Vars& roots, const Dataset& batch, const CompileOptions& compiling) {
  const Graph graph = empty_like(roots[0].graph());
  std::map<std::string, std::uint64_t> seen;
  std::vector<std::pair<Var, Tensor>> inputs;
  const Vars copies = transform(roots, graph, [&](const Node& node, const Vars& operands) {
    require(node.op->name() != "all_sum", "only one rank runs a probe");
    const auto* read = op_cast<Read>(node.op);
    if (read == nullptr && op_cast<Input>(node.op) == nullptr) return graph.add(node.op, operands);
    const Type& type = roots[0].graph().type(node.first_output);
    const std::string name = node.op->name();
    inputs.emplace_back(graph.input(message(inputs.size()), type.shape, type.dtype),
                        read != nullptr ? made_up_value(read->parameter, type, Stream(0).fork(name).bits(seen[name]++))
                                        : batch.tensors().at(node.first_output));
    return Vars{inputs.back().first};
  });
  return evaluate_all(copies, inputs, compiling);
}

}  // namespace

TensorFile batch_spec_of(const Dataset& batch) {
  TensorFile spec;
  spec.tensors["run.batch"] = Tensor({2}, {std::ssize(batch.inputs()), std::ssize(batch.targets())});
  const std::size_t first_weights = batch.inputs().size() + batch.targets().size();
  for (std::size_t i = 0; i < first_weights + (batch.weights() != nullptr ? 1 : 0); ++i) {
    const Tensor& tensor = i < first_weights ? batch.tensors()[i] : *batch.weights();
    std::vector<double> values = tensor.to_vector();
    std::erase_if(values, [](double x) { return !std::isfinite(x); });
    if (values.empty()) values = {0};
    const auto [low, high] = std::ranges::minmax(values);
    spec.tensors[message("run.batch.range.", i)] = Tensor({2}, {low, high}).to(tensor.dtype());
    spec.tensors[message("run.batch.shape.", i)] =
        generate({DType::i64, {tensor.rank()}}, [&](Index axis) { return tensor.size(axis); });
  }
  return spec;
}

Dataset batch_from(const TensorFile& spec) {
  std::uint64_t next = 0;
  const auto has_more = [&] { return spec.tensors.contains(message("run.batch.range.", next)); };
  const auto take = [&](double count) {
    std::vector<Tensor> tensors;
    for (; static_cast<double>(tensors.size()) < count; ++next) {
      const Tensor& range = spec[message("run.batch.range.", next)];
      Type type{range.dtype(), {}};
      for (const Index size : spec[message("run.batch.shape.", next)].to_vector<Index>()) type.shape.push_back(size);
      tensors.push_back(generate(type, [&, low = range.at(0), high = range.at(1), stream = Stream(next)](Index i) {
        const double x = std::lerp(low, high, static_cast<double>(stream.uniform(i)));
        return is_floating(type.dtype) ? x : std::round(x);
      }));
    }
    return tensors;
  };
  std::vector<Tensor> inputs = take(spec["run.batch"].at(0));
  std::vector<Tensor> targets = take(spec["run.batch"].at(1));
  return {std::move(inputs), std::move(targets), has_more() ? std::optional(take(1)[0]) : std::nullopt};
}

Sketch rounding_of(const Device& device) {
  const std::string text =
      message(device.cuda, device.isa, " ", device.threads, " ", device.winograd, device.tf32, device.flush_denormals);
  return {static_cast<double>(Stream(0).fork(text).bits(0)), 0};
}

Probe::Probe(Objective& objective, const Optimizer& optimizer, CompileOptions compiling, const Dataset& batch,
             bool all_metrics, Line line)
    : graph_(Phase::train) {
  compiling.debug = {};
  const Graph::Transaction never_committed(graph_);
  try {
    Objective::Arguments arguments = objective.predict(objective.inputs_for(graph_, batch, line));
    std::map<std::string, Vars> named{{"outputs", arguments.outputs}};
    for (const auto& [state, value] : graph_.updates()) {
      if (is_floating(value.dtype())) named["state"].push_back(value);
    }
    for (const bool large : {false, true}) {
      const Objective::Arguments noisy = with_noise_for_outputs(arguments, large);
      for (std::size_t i = 0; i < (all_metrics ? objective.metrics.size() : 1); ++i)
        named[i == 0 ? "loss" : "metrics"].push_back(objective.value(objective.metrics[i], noisy));
    }
    Parameters trained = objective.model.parameters();
    std::erase_if(trained, [&](const Parameter& parameter) { return graph_.read(parameter.frozen()); });
    named["gradient"] = gradients(named["loss"][0], trained, {.unreached = Unreached::zeros});
    // A penalty is small beside the rest of the gradient, so it is measured alone.
    for (Var& y : arguments.outputs) y = stop_gradient(y);
    named["penalty"] = gradients(objective.value(objective.metrics[0], with_noise_for_outputs(arguments, false)),
                                 trained, {.unreached = Unreached::zeros});
    named["rule"] = try_custom_rule(data_of(optimizer).rule, graph_, trained);

    Vars all;
    for (const auto& [name, values] : named) all.insert(all.end(), values.begin(), values.end());
    const std::vector<Tensor> found = made_up_results(all, batch, compiling);
    auto next = found.begin();
    for (const auto& [name, values] : named) {
      // Some gradients and statistics are rounding noise alone, as that of a bias before batch norm is.
      const bool together = name == "gradient" || name == "penalty" || name == "state";
      for (std::size_t i = 0; i < values.size(); ++i) {
        const Sketch one = sketch_of(*next++, 4, i);
        if (together) merge(results_[name], one);
        if (!together) std::ranges::copy(one, std::back_inserter(results_[name]));
      }
    }
  } catch (const std::exception&) {
    results_.clear();
  }
  results_["arithmetic"] = rounding_of(compiling.device);
}

std::string Probe::differing(const Sketches& other) const {
  if (!other.contains("loss")) return {};
  if (!results_.contains("loss")) return "the model or the loss: it fails where the run's did not";
  const auto in = [](const Sketches& all, const char* name) { return all.contains(name) ? all.at(name) : Sketch(); };
  const bool same_rounding = in(other, "arithmetic") == in(results_, "arithmetic");
  for (const Probed& one : probed) {
    if (!agree(in(other, one.name), in(results_, one.name), same_rounding ? one.tolerance : one.loose_tolerance))
      return one.meaning;
  }
  return {};
}

}  // namespace cotan::detail_
