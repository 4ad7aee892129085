// Checks the gradients of any function of Vars, layer or model against finite differences, for its floating-point
// inputs and its trainable parameters. It also holds each custom op to its contract: a `bprop` that is linear in dy,
// and members such as `lower` and `batched` that agree with the op. The model is left as it was found. A mismatch goes
// into the report; only a function that cannot be built, differentiated or run throws. docs/custom-ops.md explains the
// method.
#pragma once

#include <cotan/check/gradient_report.hpp>
#include <cotan/compiler/options.hpp>
#include <cotan/engine/device.hpp>
#include <cotan/engine/function.hpp>

namespace cotan {

struct CheckOptions {
  /// Decides the output gradients, the directions, and the values of parameters that have none yet.
  std::uint64_t seed = 0;
  /// Also checks the gradient of the gradient.
  bool second_order = false;
  Phase phase = Phase::train;
  /// Whether the function's own `stop_gradient` values stay what they were while the inputs move, as the gradient
  /// assumes.
  bool hold = true;
  /// An input with more elements is checked along random directions, and at a sample of its entries.
  Index max_entries = 100;
  /// The real program, whose values and gradients are compared with the confirmed ones.
  Device device{};
  RewriteOptions rewrites{};
  /// For an op that is only approximate, as an iterative solver is: the relative error of its outputs, up to 1e-3. The
  /// check then takes larger steps, and sees less.
  double tolerance = 0;
  /// Also checks `jvp`, and so the Jacobians that come from it.
  bool forward_mode = false;
};

namespace detail_ {
GradientReport check_function(const Function& function, const std::vector<Tensor>& inputs, const CheckOptions& options,
                              Line line);
}

template <FunctionOfVars F>
GradientReport check_gradients(F&& function, const std::vector<Tensor>& inputs, const CheckOptions& options = {},
                               Line line = Line::current()) {
  return detail_::check_function([&](const Vars& vars) { return detail_::call_with(function, vars); }, inputs, options,
                                 line);
}

}  // namespace cotan
