// cotan's side of bench/peers/imported.py.
#include <chrono>
#include <cotan/cotan.hpp>
#include <cotan/io/onnx.hpp>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

/// The least over turns of a third of a millisecond.
double microseconds_of(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  using namespace std::chrono_literals;
  std::chrono::duration<double, std::micro> least = 1h;
  for (const Clock::time_point end = Clock::now() + 150ms; Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    int calls = 0;
    for (; Clock::now() - start < 330us; ++calls) work();
    least = std::min<decltype(least)>(least, (Clock::now() - start) / std::max(calls, 1));
  }
  return least.count();
}

void measure(const std::string& model_path, const std::string& sample_path) {
  const Device device{.threads = 1};
  const OnnxModel model(model_path);
  const TensorFile sample = read_safetensors(sample_path);
  const Tensor& x = sample["x"];
  Predictor predictor(model, {.device = device, .whole = true});
  Tensor y = predictor(x);
  const Graph check;
  const Var expected = check.constant(sample["y"]);
  const double error = evaluate(max(abs(check.constant(y) - expected)) / max(abs(expected))).item();
  require(error <= 2e-4, model_path, ": the output differs from the peer's by ", error, " of its largest element");
  std::cout << microseconds_of([&] { predictor.run({x}, {y}); }) << ' ';

  const Var input = Graph(Phase::train).input("x", x.shape(), x.dtype());
  const Var loss = mean(square(model(input)));
  Program step = Sgd({.rate = 1e-6}).minimize(loss, model.parameters(), {.device = device});
  std::cout << microseconds_of([&] {
    step.set(input, x);
    step.fprop();
  }) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  std::string model;
  std::string sample;
  return run(argc, argv, "Prints the microseconds of an inference and of an SGD step, on one thread.",
             {{"model", &model, "An ONNX file with one input"},
              {"sample", &sample, "A safetensors file with an input x and the output y"}},
             [&] { measure(model, sample); });
}
