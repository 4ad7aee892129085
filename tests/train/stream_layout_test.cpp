// Which axis of which inputs and outputs has the steps of a stream.
#include "causal_models.hpp"
#include "sequences.hpp"

TEST_CASE("the steps are on the axis of the model's layers, unless an option names another") {
  const Tensor x = randn({2, 3, 12}, 1);
  for (const Layer& model : std::vector<Layer>{Conv1d(2, {.causal = true}), Conv1d(2, {.kernel = 1}), MaxPool1d(2)}) {
    Predictor predictor(model, streaming());
    CHECK(near(in_blocks(predictor, x, {2, 6, 4}, 2), Predictor(model)(x), 1e-5));
  }
  const Layer reader = GRU(2);
  const Layer steps_first = LambdaLayer({{"reader", reader}}, [](const NamedParts& own, const Var& y) {
    return transpose(own["reader"](transpose(y, {1, 0, 2})), {1, 0, 2});
  });
  Predictor by_rows(steps_first, streaming());
  CHECK(near(in_blocks(by_rows, randn({7, 2, 3}, 1), {1, 4, 2}, 0), Predictor(steps_first)(randn({7, 2, 3}, 1)), 1e-5));

  const Layer picture = Conv2d(2, {.padding = {1, 2, 1, 0}});
  const Tensor spectrogram = randn({1, 2, 5, 11}, 2);
  Predictor by_columns(picture, {.stream = true, .stream_axis = -1});
  CHECK(near(in_blocks(by_columns, spectrogram, {4, 1, 3}, 3), Predictor(picture)(spectrogram), 1e-5));
  CHECK_FAILS("stream_axis", Predictor(picture, streaming())(spectrogram));
  CHECK_FAILS("no input has the axis 4", Predictor(picture, {.stream = true, .stream_axis = 4})(spectrogram));

  const Layer of_frames = Linear(2);  // which has no steps
  CHECK(near(Predictor(of_frames, streaming())(ones({2, 3})), Predictor(of_frames)(ones({2, 3})), 1e-6));
}

TEST_CASE("an encoder is left alone, and a condition streams beside the signal") {
  struct Translator {
    Layer encoder =
        Sequential{Conv1d(4, {.padding = 1, .layout = Layout::channels_last}), GRU(2, {.bidirectional = true})};
    Layer decoder = GRU(4), reader = MultiheadAttention(2);

    void members(Members& list) {
      list("encoder", encoder);
      list("decoder", decoder);
      list("reader", reader);
    }
    Var forward(const Var& source, const Var& target) const {
      const Var memory = encoder(source);
      return reader(decoder(target + mean(memory, {1}, {.keep_axes = true})), memory);
    }
  };
  const Layer translator = Translator{};
  const Tensor source = randn({1, 3, 4}, 1);
  const Tensor x = randn({1, 8, 4}, 2);
  const Tensor whole = Predictor(translator).call({source, x})[0];
  Predictor predictor(translator, streaming());
  for (const Range& block : {Range{0, 3}, {3, 4}, {4, 6}, {6, 8}})
    CHECK(near(predictor.call({source, part_of(x, 1, block)})[0], part_of(whole, 1, block), 1e-5));

  const Layer vocoder = [](const Var& signal, const Var& frames) {
    return cumsum(signal, 1) * upsample(cumsum(frames, 1), 2, {.layout = Layout::channels_last});
  };
  const Tensor frames = randn({1, 4, 4}, 3);
  const Tensor sound = Predictor(vocoder).call({x, frames})[0];
  Predictor voice(vocoder, streaming());
  for (const auto& [first, last] : {std::pair(0, 1), {1, 4}}) {
    CHECK(near(voice.call({part_of(x, 1, {2 * first, 2 * last}), part_of(frames, 1, {first, last})})[0],
               part_of(sound, 1, {2 * first, 2 * last}), 1e-5));
  }
}

TEST_CASE("an output without steps is that of the sequence so far") {
  const Tensor x = randn({2, 13, 3}, 1);
  const auto last_step = [](const Var& y) { return select(y, 1, -1); };
  for (const Layer& model : {Layer(Sequential{LSTM(4, {.output = RecurrentOutput::last}), Linear(2)}),
                             Layer(Sequential{causal_conv(2), last_step, Linear(2)})}) {
    Predictor predictor(model, streaming());
    for (const Range& block : {Range{0, 7}, {7, 12}, {12, 12}, {12, 13}})
      CHECK(near(predictor(part_of(x, 1, block)), Predictor(model)(part_of(x, 1, {0, block.stop})), 1e-5));
  }
}

TEST_CASE("a model that takes one step a call streams the layers inside it") {
  const Sequential reader{GRU(3), MultiheadAttention(1, {.causal = true}), Linear(2), Softmax()};
  const Tensor x = randn({2, 3, 4}, 1);
  const Tensor whole = Predictor(reader)(x);
  const Sequential head{reader[2], reader[3]};
  const auto doubled = [](const Var& y) { return 2 * y; };
  const std::vector<std::pair<Layer, Shape>> models{
      {Sequential{Reshape({1, 4}), reader}, {2, 4}},
      {Sequential{reader[0], reader[1], Flatten(), head}, {2, 1, 4}},
      {Sequential{AveragePool2d(1), doubled, [](const Var& y) { return y / 2; }, Reshape({1, 4}), reader},
       {2, 1, 2, 2}}};
  for (const auto& [model, shape] : models) {
    Predictor predictor(model, streaming());
    for (Index step = 0; step < 3; ++step) {
      const Tensor found = predictor(part_of(x, 1, {step, step + 1}).reshaped(shape));
      CHECK(near(found, part_of(whole, 1, {step, step + 1}).to_vector(), 1e-5));
    }
  }

  const Sequential of_tokens{Embedding(5, 4), GRU(3)};
  const Tensor expected = Predictor(of_tokens)(Tensor({1, 2}, {1, 1}));
  Predictor predictor(Sequential{of_tokens[0], Reshape({1, 4}), of_tokens[1]}, streaming());
  predictor(Tensor({1}, {1}));
  CHECK(near(predictor(Tensor({1}, {1})), part_of(expected, 1, {1}), 1e-5));
  const Sequential classifier{Linear(2), Softmax()};
  CHECK(near(Predictor(classifier, streaming())(ones({2, 3})), Predictor(classifier)(ones({2, 3})), 1e-6));
  CHECK_FAILS("the first step for ever",
              Predictor([](const Var& y) { return select(cumsum(y, 1), 1, 0); }, streaming())(ones({1, 1, 2})));
}

TEST_CASE("inputs stream together on different axes, and one that stands still is not taken for the stream") {
  const auto parts = [] { return NamedParts{{"filter", Conv1d(3, {.causal = true})}, {"reader", GRU(3)}}; };
  const auto both = [](const NamedParts& own, const Var& a, const Var& b) {
    return Vars{own["filter"](a), transpose(own["reader"](b))};
  };
  const auto product = [&](const NamedParts& own, const Var& a, const Var& b) {
    const Vars factors = both(own, a, b);
    return factors[0] * factors[1];
  };
  const Tensor a = randn({2, 5, 8}, 1);
  const Tensor b = randn({2, 8, 6}, 2);
  for (const Layer& model : {Layer(LambdaLayer(parts(), both)), Layer(LambdaLayer(parts(), product))}) {
    const Tensor whole = Predictor(model).call({a, b}).back();
    for (const Index size : {1, 4}) {
      Predictor predictor(model, streaming());
      for (Range block{0, size}; block.start < 8; block = {block.stop, *block.stop + size})
        CHECK(
            near(predictor.call({part_of(a, 2, block), part_of(b, 1, block)}).back(), part_of(whole, 2, block), 1e-5));
    }
  }

  Predictor scaled([](const Var& gain, const Var& x) { return gain * cumsum(x, 1); }, streaming());
  CHECK(near(scaled.call({ones({1, 1, 1}), ones({1, 3, 1})})[0], {1, 2, 3}));
  const auto totals = [](const Var& x, const Var& y) {
    return select(cumsum(x, 1), 1, -1) + select(cumsum(y, 1), 1, -1);
  };
  CHECK_FAILS("could each be a block or a whole sequence",
              Predictor(totals, streaming()).call({ones({1, 2, 1}), ones({1, 1, 1})}));
}
