// cotan's side of bench/peers/scientific.py, which describes the workloads.
#include <chrono>
#include <cotan/cotan.hpp>
#include <iostream>
#include <map>

#include "command_line.hpp"

using namespace cotan;

namespace {

Layer gated_wavenet() {
  constexpr Index channels = 16;
  const auto gate = [](const NamedParts& /*none*/, const Var& x) {
    const Vars halves = split_evenly(x, 1, 2);
    return tanh(halves[0]) * sigmoid(halves[1]);
  };
  std::vector<Layer> layers{Conv1d(channels, {.kernel = 1})};
  for (Index dilation = 1; dilation <= 128; dilation *= 2) {
    layers.push_back(Residual(Sequential{Conv1d(2 * channels, {.dilation = dilation, .causal = true}),
                                         LambdaLayer({}, gate), Conv1d(channels, {.kernel = 1})}));
  }
  layers.push_back(Conv1d(1, {.kernel = 1}));
  return Sequential(layers);
}

Var amplifier_loss(const Var& prediction, const Var& target) {
  const Var y = reshape(prediction, target.shape());
  return sum(square(y - target)) / sum(square(target)) + stft_loss(y, target);
}

/// The negative log-likelihood, with a squared-exponential kernel, and its gradient.
Vars gaussian_process(const Var& logarithms, const Var& x, const Var& y) {
  const Index n = y.size();
  const Var scaled = x / exp(logarithms[0]);
  const Var distances = square(reshape(scaled, {n, 1}) - scaled);
  const Var l = cholesky(exp(logarithms[1] - 0.5 * distances) + exp(logarithms[2]) * eye(y.graph(), n, y.dtype()));
  const Var loss = 0.5 * sum(square(solve_triangular(l, y))) + sum(log(diagonal(l)));
  return {loss, gradient(loss, logarithms)};
}

Vars outputs_of(const std::string& name, const Vars& x) {
  if (name == "gaussian_process") return gaussian_process(x.at(0), x.at(1), x.at(2));
  if (name == "stft_loss") return {gradient(stft_loss(x.at(0), x.at(1)), x[0])};
  if (name == "solve") return {solve(x.at(0), x.at(1))};
  if (name == "solve_triangular") return {solve_triangular(x.at(0), x.at(1))};
  if (name == "cross") return {cross(x.at(0), x.at(1))};
  if (name == "irfft") return {irfft(x.at(0), 2 * (x[0].size(-2) - 1))};
  if (name == "stft") return {stft(x.at(0), x.at(1).size(), {.window = x[1]})};
  const std::map<std::string, Var (*)(const Operand&)> unary{
      {"cholesky", cholesky}, {"inverse", inverse}, {"log_determinant", log_determinant},
      {"trace", trace},       {"rfft", rfft},       {"tan", tan},
      {"asin", asin},         {"acos", acos},       {"atan", atan}};
  require(unary.contains(name), "there is no workload '", name, "'");
  return {unary.at(name)(x.at(0))};
}

Program training_step(const std::string& name, const Vars& x, const CompileOptions& options) {
  const bool is_wavenet = name == "amplifier_wavenet";
  const Layer model = is_wavenet ? gated_wavenet() : Sequential{LSTM(32), Linear(1)};
  const Var loss = amplifier_loss(model(stack({x.at(0)}, is_wavenet ? 1 : 2)), x.at(1));
  return Adam().minimize(loss, model.parameters(), {.device = options.device, .debug = options.debug});
}

/// The median of runs that last at least 20 microseconds.
double median_us(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  using namespace std::chrono_literals;
  std::vector<double> times;
  for (const Clock::time_point end = Clock::now() + 300ms; Clock::now() < end || times.size() < 7;) {
    const Clock::time_point start = Clock::now();
    int calls = 0;
    for (; Clock::now() - start < 20us; ++calls) work();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count() / std::max(calls, 1));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void time_workload(const std::string& name, const TensorFile& file, const CompileOptions& options) {
  const Graph graph(Phase::train);
  Vars inputs;
  Feed feed;
  for (const auto& [key, value] : file.tensors) {
    if (key != "y") inputs.push_back(feed.emplace_back(graph.input(key, value.shape(), value.dtype()), value).first);
  }
  const bool trains = name.starts_with("amplifier");
  const Vars outputs = trains ? Vars() : outputs_of(name, inputs);
  Program program = trains ? training_step(name, inputs, options) : compile(outputs, options);
  for (const auto& [input, value] : feed) program.set(input, value);
  const double time = median_us([&] { program.fprop(); });
  if (!trains) {
    const Var expected = Graph().constant(file["y"]);
    const double error = evaluate(vector_norm(expected - program.value(outputs.back())) / vector_norm(expected)).item();
    require(error <= 2e-3, name, ": the result differs from PyTorch's by ", error, " of its length");
  }
  if (options.debug.profile) std::cerr << program.profile();
  std::cout << time << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  std::string name;
  std::string path;
  Index threads = default_threads();
  bool profile = false;
  return run(argc, argv, "Prints the microseconds of a workload of linear algebra or of spectra.",
             {{"workload", &name, "Its name"},
              {"data", &path, "A safetensors file with its inputs in the order of their names, and its result y"},
              {"--threads", &threads, "The most threads to use"},
              {"--profile", &profile, "Print the time of each op to standard error"}},
             [&] {
               time_workload(name, read_safetensors(path),
                             {.device = {.threads = static_cast<int>(threads)}, .debug = {.profile = profile}});
             });
}
