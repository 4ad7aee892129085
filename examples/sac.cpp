// Reinforcement learning. A motor that is too weak to lift a pendulum learns to swing it up and hold it there, from a
// replay buffer of its own attempts. sac_agent.hpp has the networks and their updates.
#include <iomanip>
#include <iostream>

#include "command_line.hpp"
#include "sac_agent.hpp"

using namespace cotan;
using std::numbers::pi;

namespace {

constexpr Index episode_steps = 200;

/// The classic one: a rod of 1 m and 1 kg, a torque of up to 2 N m, and steps of 0.05 s. The angle 0 is upright.
struct Pendulum {
  explicit Pendulum(const Stream& draws) : angle(pi * (2 * draws.uniform(0) - 1)), speed(2 * draws.uniform(1) - 1) {}

  std::array<float, 3> state() const {
    return {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle)), static_cast<float>(speed)};
  }

  /// Returns the reward.
  double step(double action) {
    const double torque = 2 * action;
    const double cost = std::pow(std::remainder(angle, 2 * pi), 2) + 0.1 * speed * speed + 0.001 * torque * torque;
    speed = std::clamp(speed + 0.05 * (15 * std::sin(angle) + 3 * torque), -8.0, 8.0);
    angle += 0.05 * speed;
    return -cost;
  }

  double angle, speed;
};

void train(SacAgent& agent, Index steps, const Stream& draws) {
  constexpr Index random_steps = 600;
  constexpr Index width = 8;
  Tensor buffer = zeros({steps, width});
  Pendulum pendulum(draws);
  double total = 0;
  for (Index step = 0; step < steps; ++step) {
    const Stream now = draws.fork(step);
    if (step % episode_steps == 0) pendulum = Pendulum(now.fork("start"));

    const std::span<float> row = buffer.view<float>().subspan(step * width, width);
    std::ranges::copy(pendulum.state(), row.begin());
    row[3] =
        step < random_steps ? static_cast<float>(2 * now.uniform(0) - 1) : agent.act(row.first(3), /*explore=*/true)[0];
    row[4] = static_cast<float>(pendulum.step(row[3]));
    std::ranges::copy(pendulum.state(), row.begin() + 5);
    if (step >= random_steps)
      agent.learn(select_rows(buffer, rand_integers({SacAgent::batch}, step + 1, now.bits(1)).to_vector<Index>()));

    total += row[4];
    if ((step + 1) % (5 * episode_steps) == 0)
      std::cerr << "step " << step + 1 << ", return " << std::exchange(total, 0) / 5 << '\n';
  }
}

double mean_return(SacAgent& agent, const Stream& draws) {
  constexpr Index episodes = 20;
  double total = 0;
  for (Index episode = 0; episode < episodes; ++episode) {
    Pendulum pendulum(draws.fork(episode));
    for (Index step = 0; step < episode_steps; ++step)
      total += pendulum.step(agent.act(pendulum.state(), /*explore=*/false)[0]);
  }
  return total / episodes;
}

}  // namespace

int main(int argc, char** argv) {
  Index seed = 0;
  Index steps = 10'000;
  return run(
      argc, argv, "Learns to swing up a pendulum, and prints the mean return of 20 fresh episodes.",
      {{"--seed", &seed, "Decides all that is random"}, {"--steps", &steps, "Steps of the pendulum to learn from"}},
      [&] {
        require(steps > 0, "there must be at least one step, not ", steps);
        SacAgent agent(/*state_size=*/3, /*action_size=*/1, seed);
        train(agent, steps, Stream(seed).fork("train"));
        std::cout << "mean return " << std::fixed << std::setprecision(1)
                  << mean_return(agent, Stream(seed).fork("test")) << '\n';
      });
}
