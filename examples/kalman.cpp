// Learns dynamics through a Kalman filter. Two masses hang on springs and are shaken at random, and only their
// positions are measured, with noise. The filter gives the likelihood of those measurements, and its gradient leads to
// the springs, the friction and both kinds of noise.
#include <cotan/cotan.hpp>
#include <iomanip>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

constexpr DType f64 = DType::f64;
constexpr double time_step = 0.1;

/// The state is both positions and then both velocities. Each run of the experiment is a column.
struct System {
  Var transition;  // from one state to the next
  Var shaking;     // from two draws of noise to the state
  Var sensor;      // from the state to what is measured
  Var sensor_noise;
};

/// The constants are two springs, the friction, the force of the shaking and the sensor's noise.
System system_of(const Var& constants) {
  const Var upper = constants[0];
  const Var lower = constants[1];
  const Var stiffness = stack({stack({upper + lower, -lower}, 0), stack({-lower, lower}, 0)}, 0);
  const Var one = eye(constants.graph(), 2, f64);
  const Var position = concatenate({one, 0 * one}, 1);
  const Var velocity = concatenate({-time_step * stiffness, (1 - time_step * constants[2]) * one}, 1);
  return {.transition = concatenate({position + time_step * velocity, velocity}, 0),
          .shaking = concatenate({0 * one, time_step * constants[3] * one}, 0),
          .sensor = position,
          .sensor_noise = constants[4]};
}

/// [steps, 2, runs]
Tensor measure(const Tensor& constants, Index steps, Index runs) {
  const Graph graph;
  const System system = system_of(graph.constant(constants));
  const auto step = [&](const Vars& state, const Vars& noise) -> Scanned {
    return {.carried = {matmul(system.transition, state[0]) + matmul(system.shaking, noise[0])},
            .outputs = {matmul(system.sensor, state[0]) + system.sensor_noise * noise[1]}};
  };
  const auto draws = [&](std::uint64_t seed) { return graph.constant(randn({steps, 2, runs}, seed, f64)); };
  return evaluate(scan(step, {graph.constant(randn({4, runs}, 0, f64))}, {draws(1), draws(2)}).outputs[0]);
}

/// The negative log-likelihood of a measurement, but for a constant. All runs share one covariance.
Var surprise(const System& system, const Var& measured) {
  const Graph& graph = measured.graph();
  const Var a = system.transition;
  const Var c = system.sensor;
  const auto step = [&](const Vars& belief, const Vars& now) -> Scanned {
    const Var& state = belief[0];
    const Var& covariance = belief[1];

    // With l l' for the covariance of the error, dividing by l leaves errors that are independent and of size 1.
    const Var shared = matmul(c, covariance);
    const Var l = cholesky(matmul(shared, transpose(c)) + square(system.sensor_noise) * eye(graph, 2, f64));
    const Var error = solve_triangular(l, now[0] - matmul(c, state));
    const Var gain = transpose(solve_triangular(l, shared));

    const Var corrected = covariance - matmul(gain, transpose(gain));
    return {.carried = {matmul(a, state + matmul(gain, error)),
                        matmul(matmul(a, corrected), transpose(a)) + matmul(system.shaking, transpose(system.shaking))},
            .outputs = {0.5 * mean(sum(square(error), 0)) + sum(log(diagonal(l)))}};
  };
  return mean(
      scan(step, {graph.constant(zeros({4, measured.size(2)}, f64)), eye(graph, 4, f64)}, {measured}).outputs[0]);
}

void identify(Index steps, Index runs) {
  require(steps > 0 && runs > 0, "it needs at least one step and one run");
  const Tensor truth({5}, {3, 1.5, 0.2, 0.8, 0.1});
  const Graph graph;
  const Var measured = graph.constant(measure(truth, steps, runs));

  // Learning their logarithms keeps the constants positive. All start at 1.
  const Parameter logarithms(zeros({5}, f64));
  const Var constants = exp(graph.parameter(logarithms));
  const LbfgsResult result = minimize_lbfgs(surprise(system_of(constants), measured), {logarithms});
  std::cerr << result.iterations << " iterations\n";

  const Tensor learned = evaluate(constants);
  std::cout << std::fixed << std::setprecision(3) << "true    " << truth << "\nlearned " << learned << '\n';
  std::cout << "largest relative error " << evaluate(max(abs(constants / truth - 1))).item() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Index steps = 200;
  Index runs = 64;
  return run(argc, argv, "Learns the constants of two masses on springs from noisy positions.",
             {{"--steps", &steps, "Measurements in each run"}, {"--runs", &runs, "Runs of the experiment"}},
             [&] { identify(steps, runs); });
}
