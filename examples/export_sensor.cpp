// Trains a small model of a sensor, and exports it as C: one function that predicts, and one that goes on learning.
// adapt_sensor.c is the program that uses those.
#include <cotan/cotan.hpp>
#include <cotan/io/c.hpp>

#include "command_line.hpp"

using namespace cotan;

namespace {

/// What a new sensor's reading and its temperature mean.
Dataset calibration_data() {
  constexpr Index samples = 2048;
  const Tensor x = rand_uniform({samples, 2}, -1, 1, /*seed=*/1);
  return {x, generate({DType::f32, {samples, 1}}, [&](Index i) {
            const double reading = x(i, 0);
            return reading + 0.5 * reading * reading - 0.3 * reading * x(i, 1);
          })};
}

void train_and_export(const std::string& path) {
  require(!path.empty(), "a C file to write is needed: see --help");
  const Sequential net{Linear(16), Tanh(), Linear(16), Tanh(), Linear(1)};
  Trainer(net, SquaredError(), Adam({.rate = 1e-2}))
      .fit(calibration_data(), {.epochs = 20, .schedule = cosine_decay(), .progress = false});

  const Program predict = compile(net(Graph(Phase::inference).input("reading and temperature", {1, 2})));

  const Graph graph(Phase::train);
  const Var x = graph.input("reading and temperature", {1, 2});
  const Var truth = graph.input("true value", {1, 1});
  const Program learn = Adam({.rate = 2e-3}).minimize(squared_error(net(x), truth), net.parameters());

  export_c({{"predict", predict}, {"learn", learn}}, path, {.name = "sensor"});
}

}  // namespace

int main(int argc, char** argv) {
  std::string path;
  return run(argc, argv, "Trains a model of a sensor, and writes it as a C file that can go on learning.",
             {{"output", &path, "The C file to write"}}, [&] { train_and_export(path); });
}
