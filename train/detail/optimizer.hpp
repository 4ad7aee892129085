// What the handles of one optimizer share. optimizer.cpp has its settings and state, and optimizer_step.cpp its step.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/ops/math/optimizer.hpp>
#include <cotan/run/targets.hpp>
#include <cotan/train/custom_optimizer.hpp>
#include <unordered_map>

namespace cotan::detail_ {

/// How a kind of optimizer updates a parameter.
struct OptimizerRule {
  /// The kind and its own settings. Checkpoints compare this text, so it must stay as it is.
  std::string description;
  /// Its state, which starts as zeros: "step" is an i64 scalar, and the others have the parameter's type.
  std::vector<std::string> state;
  double weight_decay;
  /// It has one of these two.
  std::optional<functors::BuiltInRule> built_in{};
  UpdateRule custom{};

  /// Calls `custom` on the first of `slots`, a step for each gradient, with an f64 `rate`. Gives the new values of the
  /// weights and of the state that the rule has asked for, by their places in `slots`.
  std::map<std::size_t, Var> call_custom(const Parameters& slots, const Vars& gradients, const Var& rate,
                                         double decay) const;
};

struct OptimizerData {
  OptimizerData(double first_rate, OptimizerRule given_rule, StepOptions given_options);

  /// The kind and the settings that cannot change, as checkpoints store them.
  std::string description() const;
  /// The first group that matches, or else one that changes nothing.
  ParameterGroup group_of(const Parameter& parameter) const;
  /// The parameter, then the rule's state for it, and last the sum of its gradients if those accumulate.
  const Parameters& slots_of(const Parameter& parameter);
  void set_rate_factor(double factor) const;

  /// The updates that move `trained` along `gradients`, once those and the loss have been checked.
  StepUpdates updates_for(const Var& loss, const Parameters& trained, const Vars& gradients, const Device& device);

  /// The count of steps whose gradients have not moved the weights yet. Applying or dropping those leaves none.
  Index accumulated_steps() const { return accumulated ? static_cast<Index>(accumulated->value().item()) : 0; }
  void apply_accumulated(Parameters parameters, const Device& device);
  void drop_accumulated() const;

  OptimizerRule rule;
  StepOptions options;
  Parameter rate;
  Parameter rate_factor;  // of a fit's schedule
  std::optional<Parameter> clip_value, clip_norm;
  std::optional<Parameter> accumulated;
  Parameters accumulating;  // those whose steps `accumulated` counts
  std::unordered_map<const void*, Parameters> slots;
};

/// An optimizer's state for `owner`. If it has no value, the graph gives it zeros, and so takes them back if it fails
/// to compile.
Var read_state(const Graph& graph, const Parameter& slot, const Type& type, const Parameter& owner);

/// Those that are not frozen, each once. It is an error if there are none, if one is not f32 or f64, or if the loss is
/// not a single float.
Parameters trained_among(const Var& loss, const Parameters& parameters);

/// `Optimizer::minimize`, with what only a trainer sets.
Program minimize(const Optimizer& optimizer, const Vars& outputs, const Parameters& parameters,
                 const Compilation& options);

}  // namespace cotan::detail_
