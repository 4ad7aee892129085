// Each kind of optimizer: its options, its rule in Vars, and the kernel that does the same.
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/run/cpu/optimizer.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/train/detail/rule.hpp>
#include <iomanip>

namespace cotan {
namespace {

void require_share(const char* name, double value) {
  require(0 <= value && value < 1, "the optimizer's ", name, " must be in [0, 1), not ", value);
}

/// A denormal one would be flushed to zero.
double usable_epsilon(double epsilon) {
  require(static_cast<float>(epsilon) > 0,
          "the optimizer's epsilon must be positive, or a zero gradient would give 0/0");
  return std::max<double>(epsilon, std::numeric_limits<float>::min());
}

/// A Rule's `prepare`, from what gives the step for a weight decay.
template <class StepFor>
auto update_kernel(StepFor step_for) {
  return [step_for](Preparation& node, const std::vector<functors::UpdateOperands>& operands) {
    std::vector<decltype(step_for(0))> steps(operands.size());
    std::ranges::transform(operands, steps.begin(), step_for, &functors::UpdateOperands::decay);
    if constexpr (has_cuda) {
      if (node.device.cuda) return cuda::prepare_update(node, operands, steps);
    }
    return cpu::prepare_update(node, operands, steps);
  };
}

auto adam_kernel(const AdamOptions& options, bool decoupled) {
  require_share("beta1", options.beta1);
  require_share("beta2", options.beta2);
  const double epsilon = usable_epsilon(options.epsilon);
  return update_kernel([=](double decay) {
    return functors::AdamStep{options.beta1, options.beta2, epsilon, decoupled ? 0 : decay, decoupled ? decay : 0};
  });
}

auto sgd_kernel(const SgdOptions& options) {
  require_share("momentum", options.momentum);
  require(!options.nesterov || options.momentum > 0, "Nesterov's method needs a momentum");
  return update_kernel([=](double decay) { return functors::SgdStep{options.momentum, options.nesterov, decay}; });
}

auto rms_prop_kernel(const RmsPropOptions& options) {
  require_share("alpha", options.alpha);
  require_share("momentum", options.momentum);
  const double epsilon = usable_epsilon(options.epsilon);
  return update_kernel([=](double decay) {
    return functors::RmsPropStep{options.alpha, epsilon, options.momentum, decay};
  });
}

/// `x` plus so much of the weights, of which the infinite ones count as 0.
Var plus_decay(const Var& x, const ParameterStep& p, const Term& factor) {
  return p.weight_decay == 0 ? x : x + factor * where(is_finite(p.weights), p.weights, 0);
}

Var velocity(ParameterStep& p, double momentum, const Var& push) {
  if (momentum == 0) return push;
  Var& buffer = p.state("momentum_buffer");
  return buffer = momentum * buffer + push;
}

UpdateRule sgd_rule(const SgdOptions& options) {
  return [=](ParameterStep& p) {
    const Var g = plus_decay(p.gradient, p, p.weight_decay);
    const Var moving = velocity(p, options.momentum, g);
    p.weights -= p.rate * (options.nesterov ? options.momentum * moving + g : moving);
  };
}

UpdateRule rms_prop_rule(const RmsPropOptions& options) {
  return [=](ParameterStep& p) {
    const Var g = plus_decay(p.gradient, p, p.weight_decay);
    Var& mean_square = p.state("square_avg");
    mean_square = (1 - options.alpha) * g * g + options.alpha * mean_square;
    p.weights -= p.rate * velocity(p, options.momentum, g / (sqrt(mean_square) + usable_epsilon(options.epsilon)));
  };
}

UpdateRule adam_rule(const AdamOptions& options, bool decoupled) {
  return [=](ParameterStep& p) {
    const auto reached = [&](double beta) { return cast(1 - pow(beta, cast(p.count(), DType::f64)), p.rate.dtype()); };
    const Var rate = p.rate / reached(options.beta1);
    const Var correction = 1 / sqrt(reached(options.beta2));
    const Var g = decoupled ? p.gradient : plus_decay(p.gradient, p, p.weight_decay);
    if (decoupled) p.weights = plus_decay(p.weights, p, -p.weight_decay * p.rate);
    Var& mean = p.state("exp_avg");
    Var& mean_square = p.state("exp_avg_sq");
    mean += (1 - options.beta1) * (g - mean);
    mean_square = (1 - options.beta2) * g * g + options.beta2 * mean_square;
    p.weights -= rate * (mean / (sqrt(mean_square) * correction + usable_epsilon(options.epsilon)));
  };
}

std::vector<std::string> with_momentum(std::vector<std::string> state, double momentum) {
  if (momentum > 0) state.emplace_back("momentum_buffer");
  return state;
}

template <class... Parts>
std::string described(const Parts&... parts) {
  return message(std::setprecision(12), parts...);
}

std::string adam_description(const char* kind, const AdamOptions& options) {
  return described(kind, ", beta1 ", options.beta1, ", beta2 ", options.beta2, ", epsilon ", options.epsilon);
}

}  // namespace

Sgd::Sgd(const SgdOptions& options, const StepOptions& step)
    : Optimizer(options.rate,
                {.description = described("Sgd, momentum ", options.momentum, options.nesterov ? ", nesterov" : ""),
                 .state = with_momentum({}, options.momentum),
                 .function = sgd_rule(options),
                 .prepare = sgd_kernel(options),
                 .weight_decay = options.weight_decay,
                 .squares = false,
                 .momentum = options.momentum},
                step) {}

RmsProp::RmsProp(const RmsPropOptions& options, const StepOptions& step)
    : Optimizer(options.rate,
                {.description = described("RmsProp, alpha ", options.alpha, ", epsilon ", options.epsilon,
                                          ", momentum ", options.momentum),
                 .state = with_momentum({"square_avg"}, options.momentum),
                 .function = rms_prop_rule(options),
                 .prepare = rms_prop_kernel(options),
                 .weight_decay = options.weight_decay},
                step) {}

Adam::Adam(const AdamOptions& options, const StepOptions& step)
    : Optimizer(options.rate,
                {.description = adam_description("Adam", options),
                 .state = {"exp_avg", "exp_avg_sq", "step"},
                 .function = adam_rule(options, /*decoupled=*/false),
                 .prepare = adam_kernel(options, /*decoupled=*/false),
                 .weight_decay = options.weight_decay.value_or(0)},
                step) {}

AdamW::AdamW(const AdamOptions& options, const StepOptions& step)
    : Optimizer(options.rate,
                {.description = adam_description("AdamW", options),
                 .state = {"exp_avg", "exp_avg_sq", "step"},
                 .function = adam_rule(options, /*decoupled=*/true),
                 .prepare = adam_kernel(options, /*decoupled=*/true),
                 .weight_decay = options.weight_decay.value_or(0.01)},
                step) {}

}  // namespace cotan
