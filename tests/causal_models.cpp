#include "causal_models.hpp"

#include <numeric>

#include "sequences.hpp"

namespace {

constexpr Index stream_width = 4;
constexpr Layout steps_second = Layout::channels_last;

struct StreamPart {
  const char* name;
  Layer layer;
  /// It takes `down` steps to `up`.
  Index down = 1, up = 1;
};

Var noise_for(const Var& x, const Shape& shape, std::uint64_t seed) {
  return 0.4 * x.graph().constant(randn(shape, seed));
}

Var pad_steps(const Var& x, Index before, Index after, double value = 0) {
  return pad(x, {0, before, 0}, {0, after, 0}, value);
}

/// A function of [samples, channels, steps].
template <class F>
Layer steps_last(F function) {
  return [=](const Var& x) { return transpose(function(transpose(x))); };
}

StreamPart with_windows(Dice& dice) {
  const Index k = 1 + dice.roll(4);
  const auto d = dice.pick<Index>({1, 2, 7});
  const Index s = 1 + dice.roll(3);
  const Index reach = (k - 1) * d;
  const auto groups = dice.pick<Index>({1, 1, 2, 4});
  const auto weights = [=](const Var& x) { return noise_for(x, {stream_width, stream_width / groups, k}, k + d); };
  const auto valid = [=](const Var& x) {
    return convolution(x, weights(x), noise_for(x, {stream_width}, 1), {1, 0, d, groups, steps_second});
  };
  const PoolOptions pool{s, {reach, 0}, d, false, dice.roll(2) == 0, steps_second};
  return dice.pick<StreamPart>({
      {"Conv1d", Conv1d(stream_width, {k, s, 0, d, groups, true, steps_second, {}, /*causal=*/true}), s},
      {"ConvTranspose1d", ConvTranspose1d(stream_width, {k, s, 0, d, groups, true, steps_second, {}, true}), 1, s},
      {"pad and chomp", steps_last([=](const Var& x) {
         return slice(relu(convolution(x, weights(x), {}, {1, reach, d, groups})), 2, {0, x.size(2)});
       })},
      {"pad, then convolve", [=](const Var& x) { return valid(sin(pad_steps(x, reach, 0, 0.5))); }},
      {"pad once",
       [=](const Var& x) {
         const Var first = tanh(valid(pad_steps(x, 2 * reach, 0)));
         return valid(first) + slice(first, 1, {reach});
       }},
      {"edge pad",
       [=](const Var& x) {
         return valid(pad(x, {0, reach, 0}, {0, 0, 0}, PadMode::edge));
       }},
      {"max pool", MaxPool1d(k, pool), s},
      {"average pool", AveragePool1d(k, pool), s},
      {"plain pool", steps_last([=](const Var& x) { return max_pool(x, s) + average_pool(x, s); }), s},
      {"upsample", Upsample(s, {.layout = steps_second}), 1, s},
      {"transposed", steps_last([=](const Var& x) {
         const Var y = transposed_convolution(x, noise_for(x, {stream_width, stream_width, s + k}, 2), {}, {s});
         return slice(y, 2, {0, s * x.size(2)});
       }),
       1, s},
      {"spectrogram",
       [=](const Var& x) {
         const Var picture = reshape(x, {x.size(0), 1, x.size(1), stream_width});
         const Var y = convolution(picture, noise_for(x, {2, 1, k, 3}, 3), {}, {{s, 1}, {reach, 1, 0, 1}, {d, 1}});
         return sum(max_pool(y, {2, 1}, {.stride = 1, .padding = {1, 0, 0, 0}}), {1});
       },
       s},
  });
}

StreamPart with_moves(Dice& dice) {
  const Index k = 1 + dice.roll(3);
  return dice.pick<StreamPart>({
      {"delay",
       [=](const Var& x) {
         return x + slice(pad_steps(x, k, 0, 1), 1, {0, -k});
       }},
      {"shift",
       [=](const Var& x) {
         return concatenate({noise_for(x, {x.size(0), 1, stream_width}, 4), slice(x, 1, {0, -1})}, 1);
       }},
      {"difference",
       [=](const Var& x) {
         return pad_steps(slice(x, 1, {1}) - slice(x, 1, {0, -1}), 1, 0, 2);
       }},
      {"late start",
       [=](const Var& x) {
         return concatenate({noise_for(x, {x.size(0), 1, stream_width}, 5), cumsum(slice(x, 1, {1}), 1)}, 1);
       }},
      {"from the first",
       [](const Var& x) {
         return x - 0.5 * slice(x, 1, {0, 1});
       }},
      {"every k-th",
       [=](const Var& x) {
         return slice(x, 1, {k - 1, {}, k});
       },
       k},
      {"frames",
       [=](const Var& x) {
         return mean(reshape(x, {x.size(0), -1, k, stream_width}), {2});
       },
       k},
      {"interleave",
       [](const Var& x) {
         return reshape(stack({x, -x}, 2), {x.size(0), -1, stream_width});
       },
       1, 2},
      {"positions",
       [](const Var& x) {
         return x * cos(reshape(arange(x.graph(), x.size(1), DType::f32), {-1, 1}));
       }},
      {"condition",
       [=](const Var& x) {
         const Var steady = broadcast_to(noise_for(x, {x.size(0), 1, stream_width}, 7), x.shape());
         const Var weights = noise_for(x, {stream_width, stream_width, k}, 8);
         const Var rising = convolution(sin(pad_steps(steady, k - 1, 2, 1)), weights, {}, {.layout = steps_second});
         return x + slice(rising, 1, {0, -2});
       }},
      {"table",
       [](const Var& x) {
         return x + slice(noise_for(x, {1, 9000, stream_width}, 9), 1, {2, 2 + x.size(1)});
       }},
      {"layers", Sequential{Linear(6), LayerNorm(), GELU(), Linear(stream_width), Softmax(), SinusoidalPositions()}},
  });
}

StreamPart with_state(Dice& dice) {
  const Index k = 1 + dice.roll(3);
  const auto filter = [=](const Var& x) {
    const auto step = [](const Vars& state, const Vars& slices) -> Scanned {
      const Var next = 0.5 * state[0] + tanh(slices[0]);
      return {{next}, {next - state[0]}};
    };
    return scan(step, {noise_for(x, {x.size(0), stream_width}, 6)}, {x}, {.axis = 1, .recompute = k == 1}).outputs[0];
  };
  return dice.pick<StreamPart>({
      {"GRU", GRU(stream_width, {.layers = k})},
      {"LSTM", LSTM(stream_width)},
      {"scan", filter},
      {"warmed scan", [=](const Var& x) { return slice(filter(pad_steps(x, k, 0, 1)), 1, {k}); }},
      {"late scan", [=](const Var& x) { return pad_steps(filter(slice(x, 1, {1})), 1, 0); }},
      {"cumsum", [](const Var& x) { return sin(0.3 * cumsum(x, 1)); }},
      {"attention", [](const Var& x) { return attention(x, sin(x), x, {.causal = true}); }},
      {"window", MultiheadAttention(2, {.causal = true, .window = k, .rotary = RotaryOptions()})},
  });
}

StreamPart not_causal(Dice& dice) {
  return dice.pick<StreamPart>({
      {"centred", Conv1d(stream_width, {.padding = 1, .layout = steps_second})},
      {"look ahead", [](const Var& x) { return slice(pad_steps(x, 0, 1), 1, {1}); }},
      {"cut end",
       [](const Var& x) {
         return pad_steps(slice(x, 1, {0, -1}), 0, 1);
       }},
      {"mean", [](const Var& x) { return x - mean(x, {1}, {.keep_axes = true}); }},
      {"softmax", Softmax(1)},
      {"by the length", [](const Var& x) { return x / static_cast<double>(x.size(1)); }},
      {"from the last", [](const Var& x) { return x - slice(x, 1, {-1}); }},
      {"flip", [](const Var& x) { return slice(x, 1, {.step = -1}); }},
      {"reverse sums", [](const Var& x) { return cumsum(x, 1, {.reverse = true}); }},
      {"two-way", GRU(stream_width / 2, {.bidirectional = true})},
      {"full attention", MultiheadAttention(1)},
      {"reflect",
       [](const Var& x) {
         return slice(pad(x, {0, 1, 0}, {0, 0, 0}, PadMode::reflect), 1, {0, -1});
       }},
      {"linear",
       Sequential{Upsample(2, {Interpolation::linear, steps_second}), AveragePool1d(2, {.layout = steps_second})}},
  });
}

}  // namespace

RandomStream random_stream(std::uint64_t seed) {
  Dice dice(seed);
  std::vector<Layer> layers;
  RandomStream made{Sequential{}, dice.roll(4) > 0, 1, ""};
  Index rate = 1;  // the steps that the parts so far make of `stride`
  const Index count = 1 + dice.roll(4);
  const Index odd_one = made.is_causal ? -1 : dice.roll(count);
  for (Index i = 0; i < count; ++i) {
    const StreamPart part = i == odd_one
                                ? not_causal(dice)
                                : dice.pick(std::vector{with_windows, with_windows, with_moves, with_state})(dice);
    const Index more = part.down / std::gcd(rate, part.down);
    made.stride *= more;
    rate = rate * more / part.down * part.up;
    layers.push_back(part.down == part.up && dice.roll(3) == 0 ? Residual(part.layer) : part.layer);
    made.description += message(part.name, "; ");
  }
  made.model = Sequential(layers);
  return made;
}

Tensor in_blocks(Predictor& predictor, const Tensor& x, const std::vector<Index>& sizes, Index axis) {
  const Graph graph;
  Vars outputs;
  for (Index start = 0; start < x.size(axis);) {
    const Index end = start + sizes[outputs.size() % sizes.size()];
    outputs.push_back(graph.constant(predictor(part_of(x, axis, {std::exchange(start, end), end}))));
  }
  return evaluate(concatenate(outputs, axis));
}
