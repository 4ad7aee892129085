// Times one sample through exported C, the Predictor and fixed-size Eigen, in turns.
#include <chrono>
#include <iomanip>
#include <iostream>

#include "cnn_model.h"
#include "command_line.hpp"
#include "eigen.hpp"
#include "gru_model.h"
#include "lstm_model.h"
#include "mlp_model.h"
#include "models.hpp"
#include "tiny_model.h"

using namespace cotan;

namespace {

template <class Memory>
Inference in_c(void (*init)(Memory*), int (*run)(Memory*, const float*, float*)) {
  const auto memory = std::make_shared<Memory>();
  init(memory.get());
  return [=](const float* x, float* y) { run(memory.get(), x, y); };
}

/// Nanoseconds a call, over a millisecond or so.
double time_of(const Inference& inference, const Tensor& inputs, float* output) {
  using Clock = std::chrono::steady_clock;
  const float* first = inputs.view<float>().data();
  const Index size = inputs.size() / inputs.size(0);
  const Index count = inputs.size(0);
  const Clock::time_point start = Clock::now();
  for (Index i = 0; i < count; ++i) inference(first + i * size, output);
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / static_cast<double>(count);
}

void compare(const std::string& name, const Inference& exported, bool has_eigen) {
  constexpr std::size_t rounds = 301;
  const ExportedModel model = exported_model(name);
  const Index size = element_count(model.input);
  Predictor predictor(model.layer, {.device = {.threads = 1}, .stream = model.stream});
  const Index outputs = predictor(zeros(model.input)).size();
  if (model.stream) predictor.reset_stream();
  std::vector<Inference> rivals{exported, [&](const float* x, float* y) {
                                  predictor.run(model.input, std::span(x, size), std::span(y, outputs));
                                }};
  if (has_eigen)
    rivals.push_back(in_eigen(
        name, [&](const std::string& path) { return model.layer.parameter(path).value().view<float>().data(); }));

  const Tensor inputs = randn({has_eigen ? 2000 : 20, size}, 1);
  std::vector results(rivals.size(), std::vector<float>(outputs));
  std::vector<std::vector<double>> times(rivals.size());
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < rivals.size(); ++i) times[i].push_back(time_of(rivals[i], inputs, results[i].data()));
  }
  std::cout << "| `" << name << "`";
  for (std::size_t i = 0; i < rivals.size(); ++i) {
    require(std::ranges::equal(results[i], results[0], [](float a, float b) { return std::abs(a - b) < 1e-4; }), name,
            ": the results differ");
    std::ranges::sort(times[i]);
    std::cout << " | " << std::setprecision(0) << times[i][rounds / 2];
    if (i > 0) std::cout << " | " << std::setprecision(2) << times[i][rounds / 2] / times[0][rounds / 2];
  }
  std::cout << (has_eigen ? " |\n" : " | | |\n");
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, "Times one sample through exported C, the Predictor and fixed-size Eigen.", {}, [] {
    std::cout << std::fixed
              << "| model | C, ns | `Predictor`, ns | ratio | Eigen, ns | ratio |\n|---|--:|--:|--:|--:|--:|\n";
    compare("tiny", in_c(tiny_init, tiny_run), true);
    compare("gru", in_c(gru_init, gru_run), true);
    compare("lstm", in_c(lstm_init, lstm_run), true);
    compare("mlp", in_c(mlp_init, mlp_run), false);
    compare("cnn", in_c(cnn_init, cnn_run), false);
  });
}
