#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/train/detail/optimizer.hpp>

namespace cotan {
namespace {

detail_::OptimizerRule checked_rule(const CustomOptimizerOptions& options, UpdateRule rule) {
  std::vector<std::string> state = options.state;
  for (const std::string& name : state) {
    require(!name.empty() && std::ranges::count(state, name) == 1, "the optimizer's state needs distinct names");
    require(name != "step" && name != "gradient_sum", "the optimizer keeps the state '", name,
            "' itself: choose another name. For the count of steps there is count()");
  }
  require(rule != nullptr, "the optimizer's rule is empty");
  state.emplace_back("step");
  return {"CustomOptimizer", state, options.weight_decay, std::nullopt, std::move(rule)};
}

}  // namespace

ParameterStep::ParameterStep(Parameters slots, Var mean_gradient, const Var& own_rate, double decay)
    : parameter(slots[0]),
      weights(mean_gradient.graph().parameter(parameter)),
      gradient(std::move(mean_gradient)),
      rate(cast(own_rate, weights.dtype())),
      weight_decay(decay),
      slots_(std::move(slots)) {}

Var& ParameterStep::value_of(const std::string& name, const Type& type) {
  const auto slot = std::ranges::find(slots_.begin() + 1, slots_.end(), name, &Parameter::name);
  const Graph& graph = gradient.graph();
  graph.require(slot != slots_.end(), "the rule asks for the state '", name, "', which its options do not name");
  const auto [entry, is_new] = values_.try_emplace(slot - slots_.begin());
  if (!is_new) return entry->second;
  entry->second = detail_::read_state(graph, *slot, type, slots_[0]);
  return name == "step" ? entry->second += 1 : entry->second;
}

Var& ParameterStep::state(const std::string& name, const std::optional<Shape>& shape) {
  const Type& own = slots_[0].value().type();
  gradient.graph().require(name != "step", "for the count of steps there is count()");
  return value_of(name, {own.dtype, shape.value_or(own.shape)});
}

Var ParameterStep::count() { return cast(value_of("step", {DType::i64}), slots_[0].value().dtype()); }

std::map<std::size_t, Var> detail_::OptimizerRule::call_custom(const Parameters& slots, const Vars& gradients,
                                                               const Var& rate, double decay) const {
  ParameterStep step(slots, gradients[0], rate, decay);
  for (const Var& gradient : gradients) {
    step.gradient = gradient;
    custom(step);
  }
  step.values_[0] = step.weights;
  return step.values_;
}

CustomOptimizer::CustomOptimizer(const CustomOptimizerOptions& options, UpdateRule rule, const StepOptions& step)
    : Optimizer(options.rate, checked_rule(options, std::move(rule)), step) {}

}  // namespace cotan
