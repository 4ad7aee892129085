// An optimizer from a function of Vars. It has all that the built-in ones have, on every device.
//
//   const CustomOptimizer momentum({.rate = 0.1, .state = {"velocity"}}, [](ParameterStep& p) {
//     Var& velocity = p.state("velocity");
//     velocity = 0.9 * velocity + p.gradient;
//     p.weights -= p.rate * velocity;
//   });
//
// The rule is called once for each parameter when a step is compiled. A step whose new weights or state would not be
// finite is an error, and changes nothing.
#pragma once

#include <cotan/train/optimizer.hpp>
#include <map>

namespace cotan {

/// What a rule knows of one parameter. It assigns the new values to `weights` and to each `state`.
class ParameterStep {
 public:
  Parameter parameter;
  Var weights;
  /// After accumulating and clipping.
  Var gradient;
  /// A scalar of the weights' dtype, with the factors of the schedule and the group.
  Var rate;
  /// The group's or the optimizer's, and 0 for an `undecayed_weight`. Applying it is up to the rule.
  double weight_decay;

  /// One of those that the options name. It starts as zeros, of the weights' shape unless it is given another.
  Var& state(const std::string& name, const std::optional<Shape>& shape = {});

  /// The count of this parameter's steps, this one included, as a scalar of the weights' dtype.
  Var count();

 private:
  friend struct detail_::OptimizerRule;
  ParameterStep(Parameters slots, Var mean_gradient, const Var& own_rate, double decay);
  Var& value_of(const std::string& name, const Type& type);

  Parameters slots_;  // the parameter, and then its state
  std::map<std::size_t, Var> values_;
};

using UpdateRule = std::function<void(ParameterStep&)>;

struct CustomOptimizerOptions {
  double rate = 1e-3;
  /// The names of the rule's state, as a checkpoint has them.
  std::vector<std::string> state{};
  double weight_decay = 0;
};

struct CustomOptimizer : Optimizer {
  CustomOptimizer(const CustomOptimizerOptions& options, UpdateRule rule, const StepOptions& step = {});
};

}  // namespace cotan
