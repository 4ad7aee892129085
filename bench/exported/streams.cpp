// Times streams of one channel through exported C and the Predictor, in turns.
#include <chrono>
#include <iomanip>
#include <iostream>

#include "command_line.hpp"
#include "gru_model.h"
#include "lstm24_avx2_model.h"
#include "lstm24_model.h"
#include "lstm_model.h"
#include "models.hpp"
#include "wavenet_model.h"

using namespace cotan;

namespace {

using BlockFunction = std::function<void(const float* input, float* output, int steps)>;

template <class Memory>
BlockFunction stream_in_c(void (*init)(Memory*), int (*stream)(Memory*, const float*, float*, int)) {
  const auto memory = std::make_shared<Memory>();
  init(memory.get());
  return [=](const float* x, float* y, int steps) { stream(memory.get(), x, y, steps); };
}

double nanoseconds_a_step(const BlockFunction& next, std::span<const float> input, float* output, int block) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  for (std::size_t step = 0; step < input.size(); step += block) next(&input[step], output + step, block);
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / static_cast<double>(input.size());
}

void compare_streams(const std::string& name, const BlockFunction& exported, const std::vector<int>& blocks) {
  constexpr std::size_t rounds = 41;
  const Tensor input = randn({Index{63} * 64}, 1);
  Predictor predictor(exported_model(name).layer, {.device = {.threads = 1}, .stream = true});
  const std::array<BlockFunction, 2> rivals{
      exported, [&](const float* x, float* y, int steps) {
        const Shape shape = name == "wavenet" ? Shape{1, 1, steps} : Shape{1, steps, 1};
        predictor.run(shape, std::span(x, steps), std::span(y, steps));
      }};
  for (const int block : blocks) {
    std::vector results(rivals.size(), std::vector<float>(input.size()));
    std::vector<std::vector<double>> times(rivals.size());
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t i = 0; i < rivals.size(); ++i)
        times[i].push_back(nanoseconds_a_step(rivals.at(i), input.view<float>(), results[i].data(), block));
    }
    require(std::ranges::equal(results[0], results[1], [](float a, float b) { return std::abs(a - b) < 1e-4; }), name,
            ": the results differ");
    std::cout << "| `" << name << "` | " << block;
    for (std::vector<double>& own : times) {
      std::ranges::sort(own);
      std::cout << " | " << own[rounds / 2];
    }
    std::cout << " |\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run(argc, argv, "Times streams through exported C and the Predictor.", {}, [] {
    std::cout << std::fixed << std::setprecision(0)
              << "| model | block | C, ns a step | `Predictor`, ns a step |\n|---|--:|--:|--:|\n";
    compare_streams("wavenet", stream_in_c(wavenet_init, wavenet_stream), {1, 4, 16, 32, 63, 64});
    compare_streams("lstm24", stream_in_c(lstm24_init, lstm24_stream), {1, 63, 64});
    compare_streams("lstm24_avx2", stream_in_c(lstm24_avx2_init, lstm24_avx2_stream), {1, 64});
    compare_streams("gru", stream_in_c(gru_init, gru_stream), {1, 64});
    compare_streams("lstm", stream_in_c(lstm_init, lstm_stream), {1, 64});
  });
}
