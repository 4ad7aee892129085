// L-BFGS with a strong Wolfe line search, for a smooth loss over a fixed batch. It goes much further down than Adam,
// above all in f64.
#pragma once

#include <cotan/run/program.hpp>

namespace cotan {

struct LbfgsOptions {
  Index iterations = 1000;
  /// How many of the last steps the curvature is estimated from.
  Index history = 50;
  /// It has converged once no element of the gradient is larger than this.
  double tolerance = 1e-10;
  /// Gets the count of iterations so far, with the parameters at their new values, and returns whether to go on.
  std::function<bool(Index iterations, double loss)> after_iteration{};
  Device device{};
  Unreached unreached = Unreached::error;
};

enum class LbfgsEnd : std::uint8_t {
  converged,
  stalled,  ///< no step lowers the loss, even straight downhill: it is at the limit of its precision, or at a kink
  out_of_iterations,
  stopped,  ///< by `after_iteration`
};

struct LbfgsResult {
  double loss = 0;
  Index iterations = 0;
  Index evaluations = 0;
  LbfgsEnd end = LbfgsEnd::out_of_iterations;
};

/// Moves the parameters that are not frozen, and leaves them at the last point that it accepted, even after an error.
/// Random draws and running state stand still, so that the loss is one function throughout. Its own arithmetic is in
/// f64. In a graph with a Shard, the losses of all processes are added up.
LbfgsResult minimize_lbfgs(const Operand& loss, const Parameters& parameters, const Feed& feed = {},
                           const LbfgsOptions& options = {});

}  // namespace cotan
