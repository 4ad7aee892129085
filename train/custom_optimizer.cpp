#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/train/detail/rule.hpp>

namespace cotan {
namespace {

std::vector<std::string> with_step_count(std::vector<std::string> state) {
  for (const std::string& name : state) {
    require(!name.empty() && std::ranges::count(state, name) == 1, "the optimizer's state needs distinct names");
    require(name != "step" && name != "gradient_sum", "the optimizer keeps the state '", name,
            "' itself: choose another name. For the count of steps there is count()");
  }
  state.emplace_back("step");
  return state;
}

UpdateRule non_empty(UpdateRule rule) {
  require(rule != nullptr, "the optimizer's rule is empty");
  return rule;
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
  entry->second = detail::read_state(graph, *slot, type, slots_[0]);
  return name == "step" ? entry->second += 1 : entry->second;
}

Var& ParameterStep::state(const std::string& name, const std::optional<Shape>& shape) {
  const Type& own = slots_[0].value().type();
  gradient.graph().require(name != "step", "for the count of steps there is count()");
  return value_of(name, {own.dtype, shape.value_or(own.shape)});
}

Var ParameterStep::count() { return cast(value_of("step", {DType::i64}), slots_[0].value().dtype()); }

Vars Optimizer::try_rule(const Graph& graph, const Parameters& parameters) const {
  if (rule().prepare) return {};
  std::map<int, Parameter> smallest;  // of each rank
  for (const Parameter& parameter : parameters) {
    Parameter& kept = smallest.try_emplace(parameter.value().rank(), parameter).first->second;
    if (parameter.value().size() < kept.value().size()) kept = parameter;
  }
  Vars moves;
  for (const auto& [rank, like] : smallest) {
    const auto noise = [&type = like.value().type()](std::uint64_t seed) {
      return randn(type.shape, seed, type.dtype);
    };
    Parameters slots{Parameter(noise(0), like.role()).named(like.name())};
    for (const std::string& name : rule().state) slots.push_back(Parameter(Role::state).named(name));
    ParameterStep step(slots, graph.constant(noise(1)), graph.constant(0.5, DType::f64), rule().weight_decay);
    for (std::uint64_t seed = 2; seed < 5; ++seed) {
      rule().function(step);
      step.gradient = graph.constant(noise(seed));
    }
    moves.push_back(step.weights - graph.parameter(slots[0]));
    for (const auto& [number, state] : step.values_) moves.push_back(state);
  }
  return moves;
}

CustomOptimizer::CustomOptimizer(const CustomOptimizerOptions& options, UpdateRule rule, const StepOptions& step)
    : Optimizer(options.rate,
                {.description = "CustomOptimizer",
                 .state = with_step_count(options.state),
                 .function = non_empty(std::move(rule)),
                 .prepare = {},
                 .weight_decay = options.weight_decay,
                 .squares = false},
                step) {}

}  // namespace cotan
