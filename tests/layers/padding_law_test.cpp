// With random models: a sample's output, loss, gradient and running statistics depend neither on how much it is padded
// nor on what the padding holds. Or else the model is refused.
#include "sequences.hpp"

namespace {

constexpr Layout features_last = Layout::channels_last;
constexpr Index features = 4;

/// Makes layers from [samples, steps, 4] to the same, with perhaps another count of steps.
class RandomStages {
 public:
  explicit RandomStages(std::uint64_t seed) : dice_(seed) {}

  Layer model() {
    std::vector<Layer> layers;
    for (Index count = 1 + dice_.roll(4); count > 0; --count) layers.push_back(stage());
    if (dice_.roll(3) == 0) layers.push_back(head());
    if (layers.size() == 1 && dice_.roll(2) == 0) return layers[0];
    if (dice_.roll(5) > 0) return Sequential(layers);
    return LambdaLayer({{"all", Sequential(layers)}}, [](const NamedParts& my, const Var& x) { return my["all"](x); });
  }

  std::string names;
  /// Whether training mixes the samples.
  bool has_batch_norm = false;

 private:
  using Choices = std::vector<std::pair<const char*, std::function<Layer()>>>;

  bool coin() { return dice_.roll(2) == 0; }

  Layer one_of(const Choices& choices) {
    const auto [name, make] = dice_.pick(choices);
    names += message(name, ", ");
    return make();
  }

  /// In either layout, or as a 2-D layer over [steps, 2] or [2, steps] with two channels.
  Layer in_some_layout(const std::function<Layer(Layout)>& make) {
    if (coin()) return make(features_last);
    const Layer turn = [](const Var& x) { return transpose(x); };
    return Sequential{turn, make(Layout::channels_first), turn};
  }

  Layer on_spectrogram(const Layer& layer) {
    const Axes order = coin() ? Axes{0, 2, 1, 3} : Axes{0, 3, 2, 1};
    return Sequential{[=](const Var& x) {
                        return transpose(reshape(x, {x.size(0), x.size(1), 2, 2}), order);
                      },
                      layer,
                      [=](const Var& y) {
                        const Var back = transpose(y, order);
                        return reshape(back, {back.size(0), back.size(1), back.size(2) * back.size(3)});
                      },
                      Linear(features)};
  }

  Layer convolution_in(Layout layout) {
    const bool causal = dice_.roll(4) == 0;
    ConvOptions options{1 + dice_.roll(3), 1 + dice_.roll(3), causal ? Sizes(0) : Sizes{dice_.roll(3), dice_.roll(3)},
                        1 + dice_.roll(2), 1 + dice_.roll(2)};
    options.layout = layout;
    options.causal = causal;
    if (dice_.roll(3) > 0) return Conv1d(features, options);
    return ConvTranspose1d(features, options, causal ? 0 : dice_.roll(3));
  }

  Layer pool_in(Layout layout) {
    const Index kernel = 2 + dice_.roll(2);
    const PoolOptions options{1 + dice_.roll(3), {dice_.roll(kernel), dice_.roll(kernel)}, 1, coin(), coin(), layout};
    return coin() ? Layer(MaxPool1d(kernel, options)) : Layer(AveragePool1d(kernel, options));
  }

  Layer batch_norm_in(Layout layout) {
    has_batch_norm = true;
    auto options = dice_.pick<BatchNormOptions>({presets::pytorch(), presets::pytorch({.momentum = {}}),
                                                 presets::keras(), presets::chainer({.renorm = Renorm{2, 1}}),
                                                 presets::cntk({.blend_time_constant = 3}), presets::deeppy()});
    options.axes = NormAxes::all_but(layout == features_last ? -1 : 1);
    return BatchNorm(options);
  }

  Layer stage() {
    const auto either = [&](Layer (RandomStages::*make)(Layout)) {
      return [=, this] { return in_some_layout([&](Layout layout) { return (this->*make)(layout); }); };
    };
    return one_of({
        {"convolution", either(&RandomStages::convolution_in)},
        {"convolution", either(&RandomStages::convolution_in)},
        {"pool", either(&RandomStages::pool_in)},
        {"pool", either(&RandomStages::pool_in)},
        {"batch norm", either(&RandomStages::batch_norm_in)},
        {"group norm", [&] { return in_some_layout([](Layout layout) { return GroupNorm(2, {.layout = layout}); }); }},
        {"upsample",
         [&] {
           const Interpolation how = coin() ? Interpolation::nearest : Interpolation::linear;
           return in_some_layout([&](Layout layout) { return Upsample(2, {.interpolation = how, .layout = layout}); });
         }},
        {"2-D",
         [&] {
           return on_spectrogram(
               dice_.pick<Layer>({Conv2d(2, {.stride = 2, .padding = 1}), InstanceNorm(), Upsample(2),
                                  AveragePool2d(2, {.round_up = true}), MaxPool2d(2, {.padding = 1})}));
         }},
        {"pointwise",
         [&] {
           return dice_.pick<Layer>({Linear(features), Tanh(), LayerNorm(), RMSNorm(), SinusoidalPositions()});
         }},
        {"residual",
         [&] {
           return Residual(Sequential{Conv1d(features, {.padding = 1, .layout = features_last}),
                                      coin() ? Layer(GRU(features)) : GELU()});
         }},
        {"recurrent", [&] { return coin() ? Layer(GRU(features)) : LSTM(features / 2, {.bidirectional = true}); }},
        {"transformer", [&] { return TransformerEncoderLayer(2, 3, {.causal = coin(), .dropout = 0}); }},
        {"function", [&] { return function(); }},
        {"function", [&] { return function(); }},
    });
  }

  Layer function() {
    const Index number = dice_.roll(12);
    names += message(number, ", ");
    return std::vector<Layer>{
        [](const Var& x) { return x - mean(x, {1}, {.keep_axes = true}); },
        [](const Var& x) { return x * softmax(x, 1); },
        [](const Var& x) { return x - logsumexp(x, {1}, {.keep_axes = true}); },
        [](const Var& x) { return cumsum(x, 1); },
        [](const Var& x) { return cumsum(x, 1, {.reverse = true}); },
        [](const Var& x) { return attention(x, x, x, {.heads = 2}); },
        [](const Var& x) { return matmul(softmax(matmul(x, transpose(x)) / 8), x); },
        [](const Var& x) {
          return pad(x, {0, 1, 0}, {0, 2, 0}, 0.5);
        },
        [](const Var& x) {
          return x - pad(x, {0, 1, 0}, {0, -1, 0});
        },
        [](const Var& x) { return slice(x, 1, {.step = 2}); },
        [](const Var& x) { return slice(x, 1, {.step = -1}); },
        [](const Var& x) { return x / x.size(1); },
    }[number];
  }

  Layer head() {
    return one_of({
        {"global average", [] { return GlobalAveragePool(features_last); }},
        {"global maximum", [] { return GlobalMaxPool(features_last); }},
        {"sequence average", [] { return SequenceAveragePool(); }},
        {"last state", [] { return GRU(3, {.output = RecurrentOutput::last}); }},
        {"last step", []() -> Layer { return [](const Var& x) { return select(x, 1, -1); }; }},
        {"variance", []() -> Layer { return [](const Var& x) { return variance(x, {1}); }; }},
    });
  }

  Dice dice_;
};

Var distance_from_one(const Var& y, const Var&) { return mean(square(y - 1)); }

struct AfterStep {
  Tensor outputs;
  double loss;
  std::vector<Tensor> values;
};

AfterStep after_step(const Layer& original, const Tensor& x, const Tensor& lengths) {
  const Layer model = original.clone();
  const Tensor outputs = Predictor(model).call({x, lengths})[0];
  const double loss = Trainer(model, distance_from_one, Sgd({.rate = 1})).step({{x, lengths}, zeros({x.size(0), 999})});
  return {outputs, loss, values_of(model)};
}

/// The model's output for each sample without padding. There are none if it cannot take some sample at all.
Vars outputs_alone(const Layer& model, const Tensor& x, const Tensor& lengths, Phase phase) {
  const Graph graph(phase);
  Vars outputs;
  try {
    for (Index i = 0; i < x.size(0); ++i)
      outputs.push_back(model(slice(slice(graph.constant(x), 0, {i, i + 1}), 1, {0, lengths.view<Index>()[i]})));
  } catch (const Error&) {
    return {};
  }
  return std::ranges::count(outputs, 0, [](const Var& y) { return y.size(); }) > 0 ? Vars() : outputs;
}

void check_against_samples_alone(const Layer& model, Vars alone, const AfterStep& found, bool mixes_samples) {
  const std::vector<Tensor> expected = evaluate_all(alone);
  for (Index i = 0; i < std::ssize(alone); ++i) {
    const Tensor own = part_of(found.outputs, 0, {i, i + 1});
    CHECK(near(own.rank() == 3 ? part_of(own, 1, {0, expected[i].size(1)}) : own, expected[i], 1e-9));
    alone[i] = reshape(alone[i], {-1});
  }
  if (mixes_samples) return;
  const Var loss = distance_from_one(concatenate(alone, 0), {});
  Vars wanted = gradients(loss, model.parameters());
  wanted.push_back(loss);
  const std::vector<Tensor> results = evaluate_all(wanted);
  CHECK(near(results.back(), {found.loss}, 1e-9));
  const std::vector<Tensor> before = values_of(model);
  for (std::size_t i = 0; i + 1 < results.size(); ++i) {
    const Tensor moved = generate(before[i].type(), [&](Index k) { return before[i].at(k) - found.values[i].at(k); });
    CHECK(near(moved, results[i], 1e-7));
  }
}

}  // namespace

TEST_CASE("padding never counts, in random models") {
  const std::uint64_t seeds = seed_count(80);
  std::uint64_t accepted = 0;
  std::uint64_t compared_alone = 0;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    RandomStages stages(seed);
    const Layer model = Sequential{Linear(features), stages.model()};
    INFO("seed ", seed, ": ", stages.names);
    Dice dice(~seed);
    const auto steps = dice.pick<Index>({1, 2, 4, 8, 9, 12, 13});
    const Index samples = stages.has_batch_norm ? 3 : 1 + dice.roll(3);
    const Index least = seed % 4 == 0 ? 0 : (steps + 1) / 2;
    const Tensor lengths =
        generate({DType::i64, {samples}}, [&](Index) { return least + dice.roll(steps + 1 - least); });
    const Tensor longest = randn({samples, 2 * steps + 3, features}, seed, DType::f64);
    const Tensor x = padded_with(part_of(longest, 1, {0, steps}), lengths, 0);
    try {
      model(Graph().constant(x));
    } catch (const Error&) {
      continue;  // a window does not fit
    }

    std::optional<AfterStep> found;
    try {
      found = after_step(model, x, lengths);
    } catch (const Error& error) {
      const std::string text = error.what();
      INFO(text);
      CHECK((stages.names.find("function, 10") != std::string::npos ||
             stages.names.find("function, 11") != std::string::npos));
      CHECK(text.starts_with("padding_law_test.cpp:"));
      continue;
    }
    ++accepted;
    for (const auto& [more, value] : {std::pair<Index, double>(1, not_a_number), {steps + 3, 1e6}}) {
      const AfterStep other =
          after_step(model, padded_with(part_of(longest, 1, {0, steps + more}), lengths, value), lengths);
      CHECK(near(
          x.rank() == other.outputs.rank() ? part_of(other.outputs, 1, {0, found->outputs.size(1)}) : other.outputs,
          found->outputs, 1e-9));
      CHECK(near(Tensor({}, {other.loss}), {found->loss}, 1e-9));
      CHECK(std::isfinite(other.loss));
      for (std::size_t i = 0; i < other.values.size(); ++i) CHECK(near(other.values[i], found->values[i], 1e-7));
    }
    const Vars alone =
        std::ranges::min(lengths.to_vector()) > 0 ? outputs_alone(model, x, lengths, Phase::inference) : Vars();
    if (alone.empty()) continue;
    ++compared_alone;
    check_against_samples_alone(model, alone, *found, stages.has_batch_norm);
  }
  CHECK(accepted > seeds * 2 / 3);
  CHECK(compared_alone > seeds / 2);
}
