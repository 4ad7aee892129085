// A model of a guitar amplifier, from its input and its output alone. The waveform's error teaches it the loud parts,
// and the STFT loss the quiet overtones that the ear notices. It is then exported as C that takes blocks of any size.
#include <cotan/cotan.hpp>
#include <cotan/io/c.hpp>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

constexpr Index clip_length = 4096;

/// A plucked string in each clip: a burst of noise that goes round a delay, and loses its edge each time.
Tensor guitar(Index clips, std::uint64_t seed) {
  Tensor sound = rand_uniform({clips, 1, clip_length}, -1, 1, seed);
  const View<float> x = sound.view<float>();
  for (Index clip = 0; clip < clips; ++clip) {
    const auto period = static_cast<Index>(150 + 100 * x(clip, 0, 0));
    const float loudness = 0.6F + 0.4F * x(clip, 0, 1);
    for (Index t = 0; t < clip_length; ++t)
      x(clip, 0, t) =
          t <= period ? loudness * x(clip, 0, t) : 0.49F * (x(clip, 0, t - period) + x(clip, 0, t - period - 1));
  }
  return sound;
}

/// Stands in for recordings: a filter that cuts the bass, a valve that clips one side sooner, and a dull loudspeaker.
Tensor amplified(const Tensor& dry) {
  Tensor wet(dry.type());
  for (Index clip = 0; clip < dry.size(0); ++clip) {
    double bass = 0;
    double cone = 0;
    for (Index t = 0; t < clip_length; ++t) {
      bass += 0.1 * (dry(clip, 0, t) - bass);
      cone += 0.3 * (std::tanh(6 * (dry(clip, 0, t) - bass) + 0.4) - std::tanh(0.4) - cone);
      wet.view<float>()(clip, 0, t) = static_cast<float>(cone);
    }
  }
  return wet;
}

/// A small WaveNet. Each block looks twice as far back as the one before, and none looks ahead.
Layer wavenet() {
  constexpr Index channels = 16;
  std::vector<Layer> layers{Conv1d(channels, {.kernel = 1})};
  for (const Index dilation : {1, 2, 4, 8, 16}) {
    layers.push_back(Residual(
        Sequential{Conv1d(channels, {.dilation = dilation, .causal = true}), Tanh(), Conv1d(channels, {.kernel = 1})}));
  }
  layers.push_back(Conv1d(1, {.kernel = 1}));
  return Sequential(layers);
}

Var error_to_signal(const Var& prediction, const Var& target) {
  return sum(square(prediction - target)) / sum(square(target));
}

void train_and_export(Index steps, const std::string& path) {
  const Layer model = wavenet();
  const Graph graph(Phase::train);
  const Var dry = graph.input("dry", {4, 1, clip_length});
  const Var wet = graph.input("wet", dry.shape());
  const Var prediction = model(dry);
  const Var loss = error_to_signal(prediction, wet) + 0.1 * stft_loss(prediction, wet);
  const Adam adam;
  Program program = adam.minimize(loss, model.parameters());
  for (Index step = 0; step < steps; ++step) {
    const Tensor clips = guitar(dry.size(0), /*seed=*/step + 1);
    program.set(dry, clips);
    program.set(wet, amplified(clips));
    adam.set_rate(1e-2 * cosine_decay()(step, steps));
    program.fprop();
    if (step % 200 == 0) std::cerr << "step " << step << ", loss " << program.value(loss).item() << '\n';
  }

  const Tensor unheard = guitar(16, /*seed=*/0);
  const Graph test(Phase::inference);
  const Var heard = model(test.constant(unheard));
  const Var truth = test.constant(amplified(unheard));
  std::cout << "error to signal " << evaluate(error_to_signal(heard, truth)).item() << '\n';
  std::cout << "STFT loss " << evaluate(stft_loss(heard, truth)).item() << '\n';

  // An audio callback then calls amplifier_stream(&memory, samples, samples, count).
  export_c(model, {{DType::f32, {1, 1, 1}}}, path, {.name = "amplifier", .stream = true});
  std::cerr << "wrote " << path << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Index steps = 1500;
  std::string path = "amplifier.c";
  return run(argc, argv, "Learns a guitar amplifier's sound, and writes it as C for an audio callback.",
             {{"--steps", &steps, "Steps of Adam"}, {"--output", &path, "The C file to write"}},
             [&] { train_and_export(steps, path); });
}
