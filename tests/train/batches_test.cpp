// A predictor's result does not depend on how it cuts its input into batches. Sample weights and batch_jacobian are
// right, or refused, where a model or a loss mixes samples.
#include "support.hpp"

namespace {

/// Gives its input, and notes the most samples that it has had at once.
struct RowGauge {
  Index* most;

  static Types setup(const Types& inputs) { return inputs; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  static Vars bprop(const Adjoint& g) { return {g.dy()}; }
  template <class T>
  void fprop(Forward<T> call) const {
    *most = std::max(*most, call.x().shape[0]);
    std::ranges::copy(call.x(), call.y().begin());
  }
};

/// Two ops that say nothing of their axes. One doubles each element, and the other gives the samples in reverse.
template <bool Mixes>
struct Unspoken {
  static Types setup(const Types& inputs) { return inputs; }
  static Vars bprop(const Adjoint& g) { return {apply(Unspoken{}, g.dy())}; }
  template <class T>
  static void fprop(Forward<T> call) {
    const Index rows = call.x().shape[0];
    const Index width = std::ssize(call.x()) / rows;
    for (Index i = 0; i < rows * width; ++i)
      call.y()[i] = Mixes ? call.x()[(rows - 1 - i / width) * width + i % width] : 2 * call.x()[i];
  }
};

/// Another, whose output has a shape of its own.
struct UnspokenFlatten {
  static Types setup(const Types& inputs) { return {{inputs[0].dtype, {inputs[0].size()}}}; }
  static Vars bprop(const Adjoint& g) { return {reshape(g.dy(), g.x().shape())}; }
  template <class T>
  static void fprop(Forward<T> call) {
    std::ranges::copy(call.x(), call.y().begin());
  }
};

/// Gives four learned numbers too.
struct WithSpreads {
  Layer body = Linear(4);
  Parameter spreads{};

  void members(Members& list) {
    list("body", body);
    list("spreads", spreads);
  }
  Vars forward(const Vars& x) const {
    return {body(x[0]), x[0].graph().parameter(spreads, {x[0].dtype(), {4}}, init::normal(1))};
  }
};

struct OverTheCount {
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& in) { return {in[0] / in[0].size(0)}; }
};

struct SampledNoise {
  Random random;
  bool shared;

  void members(Members& list) { list("random", random); }
  Var forward(Var x) const { return x + random.normal(x.graph(), shared ? Shape{} : x.shape(), x.dtype()); }
};

Var running_sum(const Var& x, Index axis, double decay) {
  const auto step = [&](const Vars& state, const Vars& slices) -> Scanned {
    const Var next = decay * state[0] + tanh(slices[0]);
    return {{next}, {next}};
  };
  const Var first = x.graph().constant(zeros(reduced_shape(x.shape(), {axis}, false), x.dtype()));
  return scan(step, {first}, {x}, {.axis = axis}).outputs[0];
}

Var sample_numbers(const Var& x) { return reshape(arange(x.graph(), x.size(0), x.dtype()), {x.size(0), 1, 1}); }

struct BatchBlock {
  std::string name;
  Layer layer;
};

// Each takes [samples, 4, 6], and gives that shape.
std::vector<BatchBlock> blocks_that_keep_samples() {
  return {{"linear", Sequential{Linear(6), Tanh()}},
          {"convolution", Conv1d(4, {.padding = 1})},
          {"pool", Sequential{MaxPool1d(2), Upsample(2)}},
          {"batch norm", BatchNorm()},
          {"other norms", Sequential{LayerNorm(), GroupNorm(2)}},
          {"lstm", LSTM(3, {.bidirectional = true})},
          {"gru", GRU(6)},
          {"transformer",
           Sequential{SinusoidalPositions(),
                      TransformerEncoderLayer(3, 8, {.causal = true, .rotary = RotaryOptions(), .dropout = 0})}},
          {"softmax", Softmax(1)},
          {"cumsum", [](Var x) { return cumsum(x, 1); }},
          {"scan", [](Var x) { return running_sum(x, 1, 0.5); }},
          {"flip", [](Var x) { return slice(x, 2, {.step = -1}); }},
          {"rows",
           [](Var x) {
             return reshape(softmax(reshape(x, {x.size() / 6, 6})), x.shape());
           }},
          {"steps first",
           [](Var x) {
             const Var rows = reshape(transpose(x, {1, 0, 2}), {x.size() / 6, 6});
             return transpose(reshape(sin(rows), {4, x.size(0), 6}), {1, 0, 2});
           }},
          {"products",
           [](Var x) {
             return matmul(matmul(x, transpose(x, {0, 2, 1})) / 9, x);
           }},
          {"sort", [](Var x) { return top_k(x, 6).values; }},
          {"scatter",
           [](Var x) {
             return scatter_add(x, 2, argmax(x, {2}, {.keep_axes = true}), slice(x, 2, {0, 1}));
           }},
          {"tiled constant",
           [](Var x) { return x + x.graph().constant(generate(x.type(), [](Index i) { return i % 24; })) / 24; }},
          {"vmap", [](Var x) { return vmap([](Var one) { return one - mean(one); }, x); }}};
}

std::vector<BatchBlock> blocks_that_mix_samples() {
  return {
      {"softmax(0)", Softmax(0)},
      {"centre", [](Var x) { return x - mean(x, {0}); }},
      {"largest", [](Var x) { return x - max(x); }},
      {"cumsum(0)", [](Var x) { return cumsum(x, 0); }},
      {"scan(0)", [](Var x) { return running_sum(x, 0, 0.5); }},
      {"flip(0)", [](Var x) { return slice(x, 0, {.step = -1}); }},
      {"roll",
       [](Var x) {
         return concatenate({slice(x, 0, {1}), slice(x, 0, {0, 1})}, 0);
       }},
      {"first", [](Var x) { return x - select(x, 0, 0); }},
      {"wrong transpose",
       [](Var x) {
         return reshape(transpose(x, {1, 0, 2}), x.shape());
       }},
      {"pairs",
       [](Var x) {
         return reshape(matmul(softmax(matmul(flatten(x), transpose(flatten(x)))), flatten(x)), x.shape());
       }},
      {"position", [](Var x) { return x + sample_numbers(x); }},
      {"count", [](Var x) { return x / x.size(0); }},
      {"count in a shape", [](Var x) { return x * sum(broadcast_to(x.graph().constant(1, x.dtype()), {x.size(0)})); }},
      {"count in a pad",
       [](Var x) {
         return slice(pad(x, {0, 0, 1}, {0, 0, 0}, x.size(0)), 2, {0, 6});
       }},
      {"count in a scan", [](Var x) { return running_sum(x, 1, 1.0 / x.size(0)); }},
      {"count in a lowering", [](Var x) { return apply(OverTheCount{}, x); }},
      {"branch", [](Var x) { return x.size(0) > 6 ? tanh(x) : sin(x); }},
      {"own op", [](Var x) { return apply(Unspoken<true>{}, x); }}};
}

/// Blocks that are not cut, or must be cut with care, though a sample has no effect on the others.
std::vector<BatchBlock> blocks_for_a_predictor() {
  return {{"noise", SampledNoise{{}, false}},
          {"shared noise", SampledNoise{{}, true}},
          {"branch for one", [](Var x) { return x.size(0) > 1 ? tanh(x) : sin(x); }},
          {"own elementwise op", [](Var x) { return apply(Unspoken<false>{}, x); }}};
}

struct ModelOfBlocks {
  /// One to three blocks that keep the samples apart, and among them perhaps one of the `others`.
  ModelOfBlocks(Dice& dice, const std::vector<BatchBlock>& others) : is_plain(dice.roll(2) == 0) {
    std::vector<BatchBlock> blocks;
    for (Index i = dice.roll(3); i >= 0; --i) blocks.push_back(dice.pick(blocks_that_keep_samples()));
    if (!is_plain) blocks.insert(blocks.begin() + dice.roll(std::ssize(blocks) + 1), dice.pick(others));
    std::vector<Layer> layers;
    for (const BatchBlock& block : blocks) {
      name += block.name + ", ";
      layers.push_back(block.layer);
    }
    layer = Sequential(layers);
  }

  bool is_plain;
  std::string name;
  Layer layer = Sequential{};
};

Layer gauge_of(Index& most) {
  return [&most](Var x) { return apply(RowGauge{&most}, x); };
}

std::vector<Index> repeats_for(const Tensor& weights) {
  std::vector<Index> rows;
  for (Index i = 0; i < weights.size(); ++i) rows.insert(rows.end(), static_cast<Index>(weights.at(i)), i);
  return rows;
}

/// Two steps with weights against two with repeats, on copies of the model.
Outcome weights_count_as_repeats(const Layer& model, const Loss& loss, const Dataset& data, const Tensor& weights) {
  const auto results = [&](const Dataset& batch) {
    const Layer copy = model.clone();
    Trainer trainer(copy, loss, Sgd({.rate = 0.01}), {.unreached = Unreached::zeros});
    std::vector<double> all{trainer.step(batch), trainer.step(batch), trainer.evaluate(batch, 2).loss};
    for (const Tensor& value : values_of(copy)) std::ranges::copy(value.to_vector(), std::back_inserter(all));
    return Tensor({std::ssize(all)}, all);
  };
  return near(results({data.inputs()[0], data.target(), weights}), results(data.select(repeats_for(weights))), 1e-9);
}

std::vector<Metric> losses_of_totals() {
  const auto error = [](const Var& y, const Var& t) { return reshape(y - t, {y.size(0), y.size() / y.size(0)}); };
  return {{"mean", SquaredError()},
          {"sum", [](Var y, Var t) { return sum(square(y - t)); }},
          {"sum and mean", [](Var y, Var t) { return sum(square(y - t)) / 9 + mean(y); }},
          {"rmse", [](Var y, Var t) { return sqrt(squared_error(y, t)); }},
          {"norm", [](Var y, Var t) { return vector_norm(y - t); }},
          {"largest", [](Var y, Var t) { return max(abs(y - t)); }},
          {"logsumexp", [](Var y, Var t) { return logsumexp(y - t); }},
          {"r2", [](Var y, Var t) { return squared_error(y, t) / variance(t); }},
          {"dice", [](Var y, Var t) { return sum(sigmoid(y) * sigmoid(t)) / sum(sigmoid(y) + sigmoid(t)); }},
          {"by hand", [](Var y, Var t) { return sum(abs(y - t) * (1.0 / y.size(0))); }},
          {"covariance", [=](Var y, Var t) { return mean(square(matmul(transpose(error(y, t)), error(y, t)))) / 99; }},
          {"own op", [](Var y, Var t) { return squared_error(apply(Unspoken<false>{}, y), t); }},
          {"own op, summed", [](Var y, Var t) { return sum(abs(apply(Unspoken<false>{}, y) - t)); }}};
}

}  // namespace

TEST_CASE("a random model's result does not depend on how a predictor or an evaluation cuts its input") {
  Index cut = 0;
  Index taken_whole = 0;
  for (std::uint64_t seed = 0; seed < seed_count(200); ++seed) {
    Dice dice(seed);
    std::vector<BatchBlock> others = blocks_that_mix_samples();
    std::ranges::copy(blocks_for_a_predictor(), std::back_inserter(others));
    const ModelOfBlocks model(dice, others);
    const Index batch = 1 + dice.roll(6);
    const Tensor x = randn({7 + dice.roll(7), 4, 6}, seed, DType::f64);
    INFO("seed ", seed, ": ", model.name, x.shape()[0], " samples in batches of ", batch);
    Index most = 0;
    const Sequential gauged{model.layer, gauge_of(most)};
    const Tensor expected = Predictor(gauged.clone(), {.whole = true})(x);
    most = 0;
    CHECK(near(Predictor(gauged.clone(), {.batch = batch})(x), expected, 1e-9));
    if (model.is_plain) CHECK(most == batch);
    ++(most < x.shape()[0] ? cut : taken_whole);
    if (seed % 4 == 0)
      CHECK(Trainer(gauged.clone(), SquaredError(), Sgd()).evaluate({x, expected}, batch).loss < 1e-18);
  }
  CHECK(cut > 60);
  CHECK(taken_whole > 60);
}

TEST_CASE("a random model's batch_jacobian is that of the batch, or is refused") {
  Index refused = 0;
  for (std::uint64_t seed = 0; seed < seed_count(40); ++seed) {
    Dice dice(seed);
    const ModelOfBlocks model(dice, blocks_that_mix_samples());
    INFO("seed ", seed, ": ", model.name);
    const auto function = [&](const Var& x) { return sum(sin(model.layer(x)), {1, 2}); };
    const Var x = Graph(Phase::inference).constant(randn({4, 4, 6}, seed, DType::f64));
    if (model.is_plain) {
      CHECK(near(evaluate(batch_jacobian(function, x)), evaluate(gradient(sum(function(x)), x)), 1e-9));
    } else {
      CHECK_FAILS("batch_jacobian", evaluate(batch_jacobian(function, x)));
      ++refused;
    }
  }
  CHECK(refused > 10);
}

TEST_CASE("with a random model and loss, sample weights count as repeats, or are refused") {
  Index refused = 0;
  for (std::uint64_t seed = 0; seed < seed_count(40); ++seed) {
    Dice dice(seed);
    const ModelOfBlocks model(dice, blocks_that_mix_samples());
    const Metric loss = dice.pick(losses_of_totals());
    INFO("seed ", seed, ": ", model.name, loss.name);
    const Dataset data(randn({5, 4, 6}, seed, DType::f64), randn({5, 4, 6}, seed + 1, DType::f64));
    const auto check = [&] {
      return weights_count_as_repeats(Sequential{Linear(6), model.layer}, loss.mean, data,
                                      tensor({5}, {2, 0, 1, 3, 1}));
    };
    if (model.is_plain) {
      CHECK(check());
    } else {
      CHECK_FAILS("sample weights", check());
      ++refused;
    }
  }
  CHECK(refused > 10);
}

TEST_CASE("a softmax over 257 samples, and its siblings") {
  const Tensor x = ones({257, 1});
  CHECK(near(Predictor(Softmax(0))(x), full({257, 1}, 1.0 / 257), 1e-7));
  Trainer trainer(
      Softmax(0), [](Var y, Var) { return sum(y); }, Sgd({.rate = 1}));
  CHECK(near(trainer.predict(x), full({257, 1}, 1.0 / 257), 1e-7));
  CHECK(trainer.evaluate({x, x}).loss == doctest::Approx(1));
  Trainer fitted(
      Sequential{Linear(1), Softmax(0)}, [](Var y, Var) { return sum(y); }, Sgd());
  CHECK(fitted.fit({x, x}, {.validation = Dataset(x, x), .progress = false})["validation loss"][0] ==
        doctest::Approx(1));
  CHECK_FAILS("not cut into batches, because", Predictor(Softmax(0), {.max_arena_bytes = 9000})(ones({9000, 1})));

  const Loss of_softmax = [](Var y, Var) { return sum(softmax(y, 0)); };
  CHECK(Trainer(Sequential{}, of_softmax, Sgd()).evaluate({x, x}).loss == doctest::Approx(1));
}

TEST_CASE("a predictor asks again once a layer has been switched") {
  struct Switched {
    Switch mixes;
    Var forward(Var x) const { return x.graph().read(mixes) ? softmax(x, 0) : x; }
  };
  const Switched model;
  Predictor predictor(model, {.batch = 2});
  CHECK(near(predictor(ones({4})), {1, 1, 1, 1}));
  model.mixes.set(true);
  CHECK(near(predictor(ones({4})), {0.25, 0.25, 0.25, 0.25}));
}

TEST_CASE("models with tokens and lengths, and those of one batch size, are cut") {
  Index most = 0;
  const Sequential model{Embedding(10, 6),
                         GRU(4, {.bidirectional = true}),
                         TransformerEncoderLayer(2, 8),
                         SequenceAveragePool(),
                         Linear(3),
                         gauge_of(most)};
  const std::vector inputs{rand_integers({7, 5}, 10, 1), Tensor({7}, {5, 1, 3, 2, 5, 4, 1})};
  for (const Index batch : {1, 2, 3}) {
    const Tensor expected = Predictor(model, {.whole = true}).call(inputs)[0];
    most = 0;
    CHECK(near(Predictor(model, {.batch = batch}).call(inputs)[0], expected, 1e-5));
    CHECK(most == batch);
  }
  CHECK(near(Predictor([](Var x) { return 2 * reshape(x, {2}); }, {.batch = 2})(ones({4, 1})), {2, 2, 2, 2}));
}

TEST_CASE("where the whole does not fit, an op without axes is cut if it passes a test") {
  const Tensor x = randn({9000, 1}, 1);
  const PredictorOptions small{.max_arena_bytes = 9000};
  CHECK(Predictor([](Var y) { return apply(Unspoken<false>{}, y); }, small)(x) == evaluate(2 * Graph().constant(x)));
  CHECK_FAILS("has no member axes", Predictor([](Var y) { return apply(Unspoken<true>{}, y); }, small)(x));
}

TEST_CASE("where the whole takes much memory, a model that draws or has an op without axes is cut") {
  Index most = 0;
  const Layer wide = [](Var x) { return sum(x * x.graph().constant(ones({1, 4096})), {1}, {.keep_axes = true}); };
  const Tensor x = zeros({5000, 1});
  const Tensor noise = Predictor(Sequential{wide, SampledNoise{{}, false}, gauge_of(most)})(x);
  CHECK(most == 256);
  CHECK(noise.at(0) != noise.at(256));
  const Layer own = [](Var y) { return reshape(apply(UnspokenFlatten{}, y), y.shape()); };
  CHECK(Predictor(Sequential{wide, own, gauge_of(most)})(x) == x);
  CHECK(Trainer(Sequential{own, gauge_of(most)}, SquaredError(), Sgd()).evaluate({x, x}, 256).loss == 0);
  CHECK(most == 256);
}

TEST_CASE("an output's samples are on the axis that grows with them, whatever sizes the others have") {
  const Dataset data(randn({4, 4, 4}, 1, DType::f64), randn({4, 4, 4}, 2, DType::f64));
  const Tensor weights = tensor({4}, {2, 0, 1, 3});
  const JointLoss both{[](const Vars& y, const Vars& t) { return squared_error(y[0], t[0]) + sum(square(y[1])); }};
  CHECK(weights_count_as_repeats(WithSpreads(), both, data, weights));
  for (const Index layers : {1, 4})
    CHECK(weights_count_as_repeats(GRU(4, {.layers = layers, .output = RecurrentOutput::all}), both, data, weights));
  Trainer trainer(WithSpreads(), both, Sgd());
  const Dataset twice = data.select({0, 1, 2, 3, 3, 2, 1, 0});
  CHECK(trainer.evaluate(twice, 4).loss == doctest::Approx(trainer.evaluate(twice, 8).loss));
}

TEST_CASE("sample weights count as repeats in each function of totals, and in each kind of batch norm") {
  const Dataset data(randn({4, 3, 2}, 1, DType::f64), randn({4, 3, 2}, 2, DType::f64));
  const Tensor weights = tensor({4}, {0, 2, 1, 3});
  for (const Metric& loss : losses_of_totals()) {
    INFO(loss.name);
    CHECK(weights_count_as_repeats(Linear(2), loss.mean, data, weights));
    CHECK(weights_count_as_repeats(Linear(2), loss.mean, data.select({0}), tensor({1}, {3})));
  }
  const Layer by_rows = LambdaLayer({{"norm", BatchNorm()}}, [](const NamedParts& my, Var x) {
    return reshape(my["norm"](reshape(x, {x.size() / 2, 2})), x.shape());
  });
  const Layer masked =
      LambdaLayer({{"norm", BatchNorm()}}, [](const NamedParts& my, Var x) { return my["norm"](x, x > -1); });
  for (const Layer& norm : std::vector<Layer>{
           BatchNorm(), BatchNorm({.axes = NormAxes::per_activation()}), BatchNorm({.variant = Renorm()}),
           BatchNorm({.averaging = TimeConstant{9}, .variant = Blend{5}}), by_rows, masked})
    CHECK(weights_count_as_repeats(Sequential{Linear(2), norm}, SquaredError(), data, weights));
}

TEST_CASE("a sample of weight 0 is not in batch norm's statistics, and small weights do not shrink them") {
  for (const double weight : {1.0, 0.5, 0.01}) {
    const Layer norm = BatchNorm({.averaging = BatchWeight{1}});
    Trainer(norm, SquaredError(), Sgd())
        .step({tensor({3, 1}, {1e30, 1, 3}), zeros({3, 1}), tensor({3}, {0, weight, weight})});
    CHECK(near(norm.parameter("running_mean").value(), {2}));
    CHECK(near(norm.parameter("running_var").value(), {weight == 1 ? 2.0 : 1.0}));
  }
}

TEST_CASE("sample weights are refused with a loss that compares samples, and not with dropout or a choice") {
  const Dataset data(randn({4, 3, 6}, 1), randn({4, 3, 6}, 2), tensor({4}, {1, 1, 1, 0.5}));
  const Loss pairs = [](Var y, Var) { return mean(square(y - slice(y, 0, {.step = -1}))); };
  CHECK_FAILS("sample weights cannot be applied", Trainer(Linear(6), pairs, Sgd()).step(data));
  const Layer with_total = LambdaLayer({{"own", Linear(6)}}, [](const NamedParts& my, Var x) {
    return Vars{my["own"](x), mean(x)};
  });
  const JointLoss both{[](const Vars& y, const Vars& t) { return squared_error(y[0], t[0]) + y[1]; }};
  CHECK_FAILS("Move it to the loss", Trainer(with_total, both, Sgd()).step(data));

  const Layer cell = LambdaLayer({{"gate", Linear(6)}, {"drop", Dropout(0.5)}}, [](const NamedParts& my, Var x, Var h) {
    return tanh(my["drop"](my["gate"](x + h)));
  });
  const Layer own = [](Var x) { return apply(Unspoken<false>{}, x); };
  CHECK(
      Trainer(Sequential{TransformerEncoderLayer(2, 8), Recurrent(cell, {6}), own}, SquaredError(), Sgd()).step(data) >
      0);

  const Random random(1);
  const Loss noisy = [&](Var y, Var t) { return squared_error(y + random.normal(y.graph(), y.shape()), t); };
  CHECK(Trainer(Linear(6), noisy, Sgd()).step(data) > 0);

  const Dataset choices(tensor({2, 2}, {1, 2, 3, 4}), Tensor({2, 1}, {1, 0}), tensor({2}, {0.5, 1.5}));
  const Loss chosen = [](Var y, Var t) { return mean(take_along_axis(y, 1, t)); };
  const Loss counted = [](Var y, Var) { return sum(cast(y > 1, DType::i64)); };
  CHECK(Trainer(Sequential{}, chosen, Sgd()).evaluate(choices).loss == 2.75);
  CHECK(Trainer(Sequential{}, counted, Sgd()).evaluate(choices).loss == 3.5);
}

TEST_CASE("batch_jacobian refuses a batch norm in training, and takes dropout and an op of the user's") {
  Var x = Graph().constant(randn({4, 3, 2}, 1));
  const Layer norm = BatchNorm();
  CHECK_FAILS("mixes the samples", batch_jacobian(norm, x));
  CHECK_FALSE(norm.parameter("weight").has_value());
  norm.freeze();
  x = Graph().constant(randn({4, 3, 2}, 1));
  CHECK(batch_jacobian(Sequential{norm, Dropout(0.5)}, x).shape() == Shape{4, 3, 2, 3, 2});
  const auto own = [](Var y) { return sum(apply(Unspoken<false>{}, y), {1, 2}); };
  CHECK(evaluate(batch_jacobian(own, x)) == full({4, 3, 2}, 2));
  const auto flat = [](Var y) { return sum(reshape(apply(UnspokenFlatten{}, y), y.shape()), {1, 2}); };
  CHECK(evaluate(batch_jacobian(flat, x)) == ones({4, 3, 2}));
  CHECK(evaluate(batch_jacobian([](Var y) { return reshape(sum(y), {1}); }, x)) == ones({4, 3, 2}));
}
