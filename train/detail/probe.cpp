#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/train/detail/probe.hpp>
#include <numeric>

namespace cotan::detail {
namespace {

struct Probed {
  const char* name;
  const char* meaning;
  /// With the same threads and instruction set, and with others.
  double tolerance, loose_tolerance;
};

// A gradient jumps wherever rounding takes a value across a kink.
constexpr std::array<Probed, 6> probed{
    {{"outputs", "the model: it gives other outputs for the same weights", 1e-4, 1e-2},
     {"loss", "the loss", 1e-4, 1e-3},
     {"metrics", "a metric", 1e-4, 1e-3},
     {"state", "the model: it updates its state in another way", 1e-4, 1e-2},
     {"gradient", "the model or the loss: the gradient is another", 1e-2, 0.5},
     {"rule", "the optimizer's rule", 1e-4, 1e-2}}};

/// With other numbers for the model's outputs, and the same gradient. A trained model's own give a loss near 0, which
/// says little about the function. Probabilities suit any loss, and large numbers show how it treats large errors.
Objective::Arguments with_noise_for_outputs(Objective::Arguments arguments, bool large) {
  std::uint64_t seed = 0;
  for (Var& y : arguments.outputs) {
    if (!is_floating(y.dtype())) continue;
    const Tensor noise = rand_uniform(y.shape(), large ? -50 : 0.05, large ? 50 : 0.95, ++seed, y.dtype());
    y = where(is_finite(y), y - stop_gradient(y) + y.graph().constant(noise), y);
  }
  return arguments;
}

}  // namespace

Probe::Probe(Objective& objective, Optimizer optimizer, CompileOptions compiling, Dataset batch, bool all_metrics,
             Line line)
    : objective_(objective),
      optimizer_(std::move(optimizer)),
      compiling_(std::move(compiling)),
      batch_(std::move(batch)),
      all_metrics_(all_metrics),
      line_(line) {
  compiling_.commit = false;
  compiling_.debug = {};
}

void Probe::build(const Dataset& batch) {
  program_.reset();
  results_.clear();
  const Graph graph(Phase::train, objective_.options(0));
  Graph::Transaction transaction(graph);
  const Vars tensors = objective_.inputs_for(graph, batch, line_);
  const Objective::Arguments arguments = objective_.predict(tensors);
  results_["outputs"] = arguments.outputs;
  for (const auto& [state, value] : graph.updates()) {
    if (is_floating(value.dtype())) results_["state"].push_back(value);
  }
  for (const bool large : {false, true}) {
    const Objective::Arguments noisy = with_noise_for_outputs(arguments, large);
    for (std::size_t i = 0; i < (all_metrics_ ? objective_.metrics.size() : 1); ++i)
      results_[i == 0 ? "loss" : "metrics"].push_back(objective_.value(objective_.metrics[i], noisy));
  }
  Parameters trained = objective_.model.parameters();
  std::erase_if(trained, [&](const Parameter& parameter) { return graph.read(parameter.frozen()); });
  results_["gradient"] = gradients(results_["loss"][0], trained, {.unreached = Unreached::zeros});
  results_["rule"] = optimizer_.try_rule(graph, trained);

  for (Id id = 0; id < graph.node_count(); ++id)
    require(graph.node(id).op->name() != "all_sum", "only one rank runs a probe");
  Vars all;
  for (const auto& [name, values] : results_) all.insert(all.end(), values.begin(), values.end());
  program_ = compile(all, compiling_);
  transaction.commit();
  inputs_ = tensors;
  batch_ = batch;
}

Sketches Probe::run() {
  Sketches sketches;
  try {
    if (!program_ || program_->stale()) build_smallest();
    for (std::size_t i = 0; i < inputs_.size(); ++i) program_->set(inputs_[i], batch_.tensors()[i]);
    program_->fprop();
    for (const auto& [name, values] : results_) {
      // Some gradients and statistics are rounding noise alone, as that of a bias before batch norm is.
      const bool together = name == "gradient" || name == "state";
      for (std::size_t i = 0; i < values.size(); ++i) {
        const Sketch one = sketch_of(program_->value(values[i]), 4, i);
        if (together) merge(sketches[name], one);
        if (!together) std::ranges::copy(one, std::back_inserter(sketches[name]));
      }
    }
  } catch (const std::exception&) {
    return {};
  }
  return sketches;
}

void Probe::build_smallest() {
  constexpr Index enough = 64;
  if (batch_.size() <= enough) return build(batch_);
  std::vector<Index> rows(enough);
  std::iota(rows.begin(), rows.end(), 0);
  try {
    build(batch_.select(rows));
  } catch (const std::exception&) {
    build(batch_);  // the model is written for one batch size
  }
}

std::string Probe::differing(const Sketches& before, const Sketches& now, bool same_arithmetic) {
  if (before.empty()) return {};
  const auto in = [](const Sketches& all, const char* name) { return all.contains(name) ? all.at(name) : Sketch(); };
  if (now.empty()) return "the model or the loss: it fails where the run's did not";
  for (const Probed& one : probed) {
    if (!agree(in(before, one.name), in(now, one.name), same_arithmetic ? one.tolerance : one.loose_tolerance))
      return one.meaning;
  }
  return {};
}

}  // namespace cotan::detail
