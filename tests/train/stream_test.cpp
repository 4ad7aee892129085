#include "causal_models.hpp"
#include "sequences.hpp"

namespace {

PredictorOptions streaming(Index longest = 1024) {
  return {.device = all_devices().back(), .stream = true, .longest_stream = longest};
}

Layer causal_conv(Index dilation, Index stride = 1) {
  return Conv1d(8, {.stride = stride, .dilation = dilation, .layout = Layout::channels_last, .causal = true});
}

/// A start of its own, and values that differ from the keys.
struct Unusual {
  Layer reader = LSTM(4), attention = MultiheadAttention(2, {.causal = true});

  void members(Members& list) {
    list("reader", reader);
    list("attention", attention);
  }
  Var forward(const Var& x) const {
    const Var start = x.graph().constant(randn({1, x.size(0), 4}, 5));
    const Var y = reader(x, start, start);
    return attention(y, y, sin(y));
  }
};

/// It reads the features of each step as a sequence.
struct InnerReader {
  Layer reader = GRU(3, {.bidirectional = true, .output = RecurrentOutput::last});

  void members(Members& list) { list("reader", reader); }
  Var forward(const Var& x, const Var& h) const { return tanh(h + reader(reshape(x, {x.size(0), 4, 2}))); }
};

std::vector<Layer> streaming_models() {
  const auto swap = [](const Var& x) { return transpose(x); };
  return {
      Sequential{LSTM(5, {.layers = 2}), GRU(4), RNN(3), Linear(2)},
      Sequential{causal_conv(1), ReLU(), Residual(causal_conv(4)), swap, Conv1d(2, {.causal = true}), swap},
      Sequential{LearnedPositions(40), TransformerStack(TransformerEncoderLayer(2, 6, {.causal = true}), 2)},
      Sequential{SinusoidalPositions(),
                 MultiheadAttention(2, {.causal = true, .window = 5, .rotary = RotaryOptions()})},
      MultiheadAttention(4, {.causal = true, .window = 1}),
      Unusual{},
      Recurrent(InnerReader{}, {6}),
  };
}

}  // namespace

TEST_CASE("a stream gives the outputs of the whole sequence, in blocks of any sizes") {
  const Tensor x = randn({2, 23, 8}, 1);
  for (const Layer& model : streaming_models()) {
    const Tensor whole = Predictor(model)(x);
    Predictor predictor(model, streaming(23));
    for (const std::vector<Index>& sizes : {std::vector<Index>{1}, {3, 1, 0, 8}, {23}}) {
      CHECK(near(in_blocks(predictor, x, sizes), whole, 1e-5));
      predictor.reset_stream();
    }
  }
  const Layer strided = causal_conv(2, 3);
  Predictor predictor(strided, streaming());
  const Tensor even = part_of(x, 1, {0, 21});
  CHECK(near(in_blocks(predictor, even, {3, 6}), Predictor(strided)(even), 1e-5));
  CHECK_FAILS("a block of 4 steps is not a multiple of the stride, 3", predictor(zeros({2, 4, 8})));
}

TEST_CASE("each predictor has its own stream, and the model has none") {
  const Tensor x = randn({1, 6, 8}, 1);
  for (const Layer& model : streaming_models()) {
    const Tensor whole = Predictor(model)(x);
    const std::vector<Tensor> before = values_of(model);
    Predictor first(model, streaming());
    Predictor second(model, streaming());
    first(part_of(x, 1, {0, 3}));
    second(randn(x.shape(), 2));
    CHECK(near(first(part_of(x, 1, {3})), part_of(whole, 1, {3}), 1e-5));
    CHECK(values_of(model) == before);
  }
}

TEST_CASE("a decoder streams beside a memory, from and to the caller's memory") {
  struct Decoder {
    Layer table = Embedding(9, 4);
    Layer layer = TransformerDecoderLayer(2, 6, {.causal = true});

    void members(Members& list) {
      list("table", table);
      list("layer", layer);
    }
    Vars forward(const Var& tokens, const Var& memory) const {
      const Var y = layer(table(tokens), memory);
      return {y, argmax(y, {2})};
    }
  };
  const Layer model = Decoder{};
  const Tensor tokens = rand_integers({1, 5}, 9, 1);
  const Tensor memory = randn({1, 3, 4}, 2);
  const std::vector<Tensor> whole = Predictor(model).call({tokens, memory});

  Predictor predictor(model, streaming());
  Tensor y = zeros({1, 1, 4});
  std::array<Index, 1> best{};
  for (Index step = 0; step < 5; ++step) {
    predictor.run({{{1, 1}, tokens.view<Index>().subspan(step, 1)}, memory}, {y, best});
    CHECK(near(y, part_of(whole[0], 1, {step, step + 1}), 1e-5));
    CHECK(static_cast<double>(best[0]) == whole[1].at(step));
  }
  CHECK_FAILS("gives f32[1,1,4], but the output has room for 1 of i64",
              predictor.run({{{1, 1}, best}, memory}, {best}));
  CHECK_FAILS("room for 3 outputs", predictor.run({{{1, 1}, best}, memory}, {y, best, best}));
  CHECK_FAILS("cannot be set to i64[1]", predictor.run({{{1, 2}, best}, memory}, {}));
}

TEST_CASE("what cannot stream says so, and a refused block loses nothing") {
  const Tensor x = randn({1, 3, 8}, 1);
  CHECK_FAILS("two-way", Predictor(GRU(2, {.bidirectional = true}), streaming())(x));
  CHECK_FAILS("must be causal", Predictor(MultiheadAttention(2), streaming())(x));
  CHECK_FAILS("only if it is causal", Predictor(Conv1d(2), streaming())(x));
  CHECK_FAILS("option stream", Predictor(GRU(2)).reset_stream());

  const Sequential model{GRU(4), MultiheadAttention(2, {.causal = true})};
  Predictor predictor(model, streaming(3));
  predictor(part_of(x, 1, {0, 2}));
  CHECK_FAILS("the stream is past its 3 steps", predictor(x));
  CHECK_FAILS("has 1 samples, and cannot go on with 2", predictor(zeros({2, 1, 8})));
  CHECK(near(predictor(part_of(x, 1, {2})), part_of(Predictor(model)(x), 1, {2}), 1e-5));
  predictor.reset_stream();
  CHECK(predictor(zeros({2, 1, 8})).shape() == Shape{2, 1, 4});
}

TEST_CASE("a trainer carries the state from chunk to chunk") {
  const Sequential model{GRU(4), causal_conv(1), Linear(1)};
  const Tensor x = randn({2, 12, 3}, 1);
  const Tensor y = randn({2, 12, 1}, 2);
  const auto chunks = [](const Tensor& whole) {
    return evaluate(concatenate(split_evenly(Graph().constant(whole), 1, 3), 0));
  };
  const Dataset data(chunks(x), chunks(y));
  const double whole = Trainer(model, SquaredError(), Sgd()).evaluate({x, y}).loss;

  Trainer still(model, SquaredError(), Sgd({.rate = 0}), {.stream = true});
  for (int again = 0; again < 2; ++again) {
    CHECK(still.evaluate(data, 2).loss == doctest::Approx(whole));
    double sum = 0;
    for (const Index first : {0, 2, 4}) sum += still.step(data.select({first, first + 1}));
    CHECK(sum / 3 == doctest::Approx(whole));
    still.reset_stream();
  }
  History history;
  warnings_of([&] { history = still.fit(data, {.epochs = 2, .batch = 2, .shuffle = false, .progress = false}); });
  for (const std::vector<double>& epoch : history.rows) CHECK(epoch[1] == doctest::Approx(whole));
  CHECK_FAILS(".shuffle = false", still.fit(data, {.batch = 2}));
  CHECK_FAILS("6 samples do not fall into batches of 4", still.fit(data, {.batch = 4, .shuffle = false}));

  const ScratchFolder folder;
  const auto fit = [&](const Layer& net, std::optional<Index> stop, const std::filesystem::path& checkpoint) {
    Trainer trainer(net, SquaredError(), Adam(), {.stream = true});
    const auto after_step = [&](Index step, double) { return step == stop ? trainer.stop() : void(); };
    trainer.fit(data, {.epochs = 2,
                       .batch = 2,
                       .shuffle = false,
                       .after_step = after_step,
                       .checkpoint = checkpoint,
                       .progress = false});
    return values_of(net);
  };
  fit(model.clone(), 3, folder.path() / "run");
  CHECK(fit(model.clone(), {}, folder.path() / "run") == fit(model.clone(), {}, {}));
}

TEST_CASE("a trainer's stream keeps sequences of unequal lengths in order") {
  const Dataset data =
      Dataset::of_sequences(std::vector{ones({20, 1}), ones({3, 1}), ones({9, 1})}, tensor({3, 1}, {0, 1, 2}));
  std::vector<double> order;
  const auto watch = [&](const Dataset& batch, std::uint64_t) {
    order.push_back(batch.target().item());
    return batch;
  };
  Trainer(GRU(1, {.output = RecurrentOutput::last}), SquaredError(), Sgd(), {.stream = true})
      .fit(data, {.batch = 1, .shuffle = false, .augment = watch, .progress = false});
  CHECK(order == std::vector<double>{0, 1, 2});
}
