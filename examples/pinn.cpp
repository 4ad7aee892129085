// A physics-informed network. With no data, it solves the heat equation u_t = u_xx / 10 on the unit square, from
// u(x, 0) = sin(pi x) with both ends held at 0. The loss holds a second derivative, so training takes a third.
// Adam finds the valley, and L-BFGS in f64 goes to its bottom.
#include <cotan/cotan.hpp>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;
using std::numbers::pi;

namespace {

void solve(Index steps, Index iterations) {
  const Sequential net{Linear(24), Tanh(), Linear(24), Tanh(), Linear(1)};
  // This form meets the initial and the boundary conditions, whatever the network gives.
  const auto temperature = [&](const Var& x, const Var& t) {
    return sin(pi * x) + t * x * (1 - x) * net(concatenate({x, t}, 1));
  };

  // The points do not depend on each other, so the gradient of the sum is each one's derivative.
  const Random random(/*seed=*/0);
  const auto loss_at_random_points = [&](Index count) {
    const Graph graph(Phase::train);
    const Var x = random.uniform(graph, {count, 1}, DType::f64);
    const Var t = random.uniform(graph, {count, 1}, DType::f64);
    const Vars slopes = gradients(temperature(x, t), {x, t});
    return squared_error(slopes[1], gradient(slopes[0], x) / 10);
  };

  const auto largest_error = [&] {
    const Graph test(Phase::inference);
    const Var x = test.constant(rand_uniform({10000, 1}, 0, 1, /*seed=*/1, DType::f64));
    const Var t = test.constant(rand_uniform({10000, 1}, 0, 1, /*seed=*/2, DType::f64));
    return evaluate(max(abs(temperature(x, t) - sin(pi * x) * exp(-pi * pi / 10 * t)))).item();
  };

  const Var loss = loss_at_random_points(128);  // each step draws new ones
  const Adam adam({.rate = 1e-2});
  Program program = adam.minimize(loss, net.parameters());
  for (Index step = 0; step < steps; ++step) {
    adam.set_rate(1e-2 * cosine_decay()(step, steps));
    program.fprop();
    if (step % 1000 == 0) std::cerr << "step " << step << ", loss " << program.value(loss).item() << '\n';
  }
  std::cout << "largest error after Adam " << largest_error() << '\n';

  const auto report = [](Index iteration, double now) {
    if (iteration % 500 == 0) std::cerr << "iteration " << iteration << ", loss " << now << '\n';
    return true;
  };
  minimize_lbfgs(loss_at_random_points(512), net.parameters(), {},
                 {.iterations = iterations, .history = 100, .after_iteration = report});  // the points stay
  std::cout << "largest error against the exact solution " << largest_error() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Index steps = 5000;
  Index iterations = 2000;
  return run(argc, argv, "Solves the heat equation with a network, and prints its error.",
             {{"--steps", &steps, "Steps of Adam"}, {"--iterations", &iterations, "Iterations of L-BFGS"}},
             [&] { solve(steps, iterations); });
}
