// Optimizers. One is a shared handle that owns its rate and its state for each parameter, so all the programs that
// it is attached to continue one run. They follow PyTorch's formulas, and take f32 and f64 parameters.
#pragma once

#include <cotan/run/program.hpp>

namespace cotan {

/// Other settings for the parameters whose names match a shell pattern, such as "head.*" or "*.bias".
struct ParameterGroup {
  std::string pattern;
  /// Multiplies the optimizer's rate.
  double rate_factor = 1;
  std::optional<double> weight_decay{};
};

/// What every optimizer can do. Gradients are averaged, clipped by value and clipped by norm, in this order.
struct StepOptions {
  /// The weights move once in this many steps, along the mean of their gradients. All steps must be for the same
  /// parameters. When a fit ends, it applies the mean of those that are left.
  Index accumulate = 1;
  /// Limits each element of the gradient to plus or minus this.
  std::optional<double> clip_value{};
  /// Scales the gradient of all parameters together down to this length.
  std::optional<double> clip_norm{};
  /// A parameter belongs to the first that matches. A group that matches nothing is an error.
  std::vector<ParameterGroup> groups{};
};

class Optimizer;

namespace detail_ {
struct OptimizerRule;
struct OptimizerData;
OptimizerData& data_of(const Optimizer& optimizer);
}  // namespace detail_

class Optimizer {
 public:
  /// Compiles a whole training step. Each `fprop` of the result computes the outputs, differentiates the first, which
  /// is the loss, and updates the parameters that are not frozen. A loss or a gradient that is not finite is an error,
  /// and so is a gradient that would overflow in the rule, as 1e19 does when Adam squares it in f32. No parameter and
  /// no state has then changed. `options` must have no `wrt`. In a graph with a Shard, the gradients of all processes
  /// are added up.
  Program minimize(const Operands& outputs, const Parameters& parameters, const CompileOptions& options = {}) const;

  double rate() const;
  /// These take effect at the next step, with no recompiling. A limit can be changed only if there is one.
  void set_rate(double rate) const;
  void set_clip_value(double limit) const;
  void set_clip_norm(double limit) const;

  /// The optimizer's own settings and its state for these parameters, named as in "0.weight.exp_avg". State has no
  /// value before a step has been compiled for its parameter.
  Parameters state(const Parameters& parameters) const;

 protected:
  Optimizer(double rate, detail_::OptimizerRule rule, const StepOptions& options);

 private:
  friend detail_::OptimizerData& detail_::data_of(const Optimizer& optimizer);
  std::shared_ptr<detail_::OptimizerData> data_;
};

// Weight decay adds that multiple of a parameter to its gradient, unless its role is `undecayed_weight`. An infinite
// weight stays as it is.

struct SgdOptions {
  double rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};

struct Sgd : Optimizer {
  explicit Sgd(const SgdOptions& options = {}, const StepOptions& step = {});
};

struct RmsPropOptions {
  double rate = 0.01;
  /// The weight of the old mean square.
  double alpha = 0.99;
  double epsilon = 1e-8;
  double momentum = 0;
  double weight_decay = 0;
};

struct RmsProp : Optimizer {
  explicit RmsProp(const RmsPropOptions& options = {}, const StepOptions& step = {});
};

struct AdamOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// 0 for Adam and 0.01 for AdamW, unless it is given.
  std::optional<double> weight_decay{};
};

struct Adam : Optimizer {
  explicit Adam(const AdamOptions& options = {}, const StepOptions& step = {});
};

/// Its weight decay shrinks the parameter itself, by rate * weight_decay a step.
struct AdamW : Optimizer {
  explicit AdamW(const AdamOptions& options = {}, const StepOptions& step = {});
};

}  // namespace cotan
