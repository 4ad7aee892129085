// Runs on each of the three ranks of a job, on one host with two simulated GPUs.
#include <cotan/train/mpi.hpp>
#include <future>

#include "simulator/simulator.hpp"
#include "support.hpp"

TEST_CASE("the ranks of a host take its GPUs in turn unless they choose, on every thread") {
  const Device gpu = device_named("cuda");  // as programs do, before they start MPI
  const Team team = mpi_world();
  REQUIRE(team.ranks() == 3);
  if (team.rank() == 0) cudaSetDevice(1);
  const Dataset data(randn({12, 2, 4, 4}, 1), rand_integers({12}, 3, 2));
  const auto train = [&](const TrainerOptions& options) {
    const Sequential net{Conv2d(2), BatchNorm(), Flatten(), Dropout(0.2), Linear(3)};
    Trainer trainer(net, SoftmaxCrossEntropy(), Sgd({.rate = 0.1}), options);
    const auto fit = [&] { trainer.fit(data, {.batch = 4, .progress = false}); };
    fit();
    std::async(std::launch::async, fit).get();
    return std::async(std::launch::async, [&] { return Results{Tensor(), values_of(net)}; }).get();
  };
  CHECK(near(train({.device = gpu, .team = team}), train({}), 1e-5));
  CHECK(simulator::state.gpu == std::array{1, 1, 0}.at(team.rank()));
}
