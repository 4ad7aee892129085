// Whole derivatives. Each is one backward or forward pass under `vmap`, so its graph does not grow with its size.
#pragma once

#include <cotan/engine/function.hpp>
#include <cotan/ops/gradient.hpp>

namespace cotan {

enum class JacobianMode : std::uint8_t {
  cheaper,  ///< forward if y has more elements than x and all ops allow it, and else reverse
  forward,  ///< a column at a time, by `jvp`
  reverse,  ///< a row at a time, by `gradients`
};

struct JacobianOptions {
  JacobianMode mode = JacobianMode::cheaper;
  Unreached unreached = Unreached::error;
  /// As for `gradients`.
  Vars fixed{};
};

/// The derivative of each element of y in each element of x: [y's axes..., x's axes...].
Var jacobian(const Operand& y, const Var& x, const JacobianOptions& options = {});

/// One for each of `wrt`, which may be parameters.
Vars jacobians(const Operand& y, const Wrt& wrt, const JacobianOptions& options = {});

/// The second derivatives: [y's axes..., x's axes..., x's axes...]. The mode is that of the first derivative.
/// Where that is a constant, the second is zeros.
Var hessian(const Operand& y, const Var& x, const JacobianOptions& options = {});

namespace detail_ {
Vars batch_jacobians_of(const Function& function, const Operands& inputs, const JacobianOptions& options);
}

/// For a function or a layer from inputs [samples, ...] to y[samples, ...], the Jacobian of each sample's output in
/// each of its own inputs: [samples, y's other axes..., the input's other axes...]. The function sees each sample as a
/// batch of one, so one that mixes samples, as batch norm does in training, is an error.
template <FunctionOfVars F>
Vars batch_jacobians(F&& function, const Operands& inputs, const JacobianOptions& options = {}) {
  return detail_::batch_jacobians_of([&](const Vars& sample) { return detail_::call_with(function, sample); }, inputs,
                                     options);
}

/// The same for one input.
template <FunctionOfVars F>
Var batch_jacobian(F&& function, const Operand& x, const JacobianOptions& options = {}) {
  return batch_jacobians(std::forward<F>(function), x, options)[0];
}

}  // namespace cotan
