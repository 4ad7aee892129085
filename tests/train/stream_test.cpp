#include "causal_models.hpp"
#include "sequences.hpp"

namespace {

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

/// A fit in chunks, with each kind of state that release 1.1 kept between them.
struct StreamedFit {
  static Var gated(const NamedParts& own, const Var& x) {
    const Var y = transpose(x);
    return transpose(tanh(own["filter"](y)) * sigmoid(own["gate"](y)));
  }
  const Sequential net{
      Conv1d(2, {.stride = 2, .dilation = 2, .layout = Layout::channels_last, .causal = true}),
      LambdaLayer({{"filter", Conv1d(2, {.causal = true})}, {"gate", Conv1d(2, {.causal = true})}}, gated),
      Conv1d(2, {.layout = Layout::channels_last, .causal = true}),
      LSTM(2),
      SinusoidalPositions(),
      MultiheadAttention(1, {.causal = true, .window = 5}),
      MultiheadAttention(1, {.causal = true})};

  void run(const std::filesystem::path& checkpoint, std::optional<Index> stop) const {
    Trainer trainer(net, SquaredError(), Sgd({.rate = 0.5}), {.stream = true, .longest_stream = 12});
    const auto after_step = [&](Index step, double) { return step == stop ? trainer.stop() : void(); };
    trainer.fit({randn({8, 6, 1}, 1), randn({8, 3, 2}, 2)},
                {.batch = 2, .shuffle = false, .after_step = after_step, .checkpoint = checkpoint, .progress = false});
  }
};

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

TEST_CASE("ops stream as layers do") {
  const Tensor x = tensor({1, 4, 1}, {1, 2, 3, 4});
  const auto streamed = [&](const Layer& model) {
    Predictor predictor(model, streaming());
    return in_blocks(predictor, x, {2});
  };
  const auto add_up = [](const Vars& total, const Vars& step) -> Scanned {
    return {{total[0] + step[0]}, {total[0] + step[0]}};
  };
  CHECK(near(streamed([](const Var& y) { return cumsum(y, 1); }), {1, 3, 6, 10}));
  CHECK(near(streamed([&](const Var& y) {
               return scan(add_up, {y.graph().constant(zeros({1, 1}))}, {y}, {.axis = 1}).outputs[0];
             }),
             {1, 3, 6, 10}));
  CHECK(near(streamed([](const Var& y) {
               return convolution(y, y.graph().constant(ones({1, 1, 2})), {},
                                  {.padding = {1, 0}, .layout = Layout::channels_last});
             }),
             {1, 3, 5, 7}));
  CHECK(near(streamed(AveragePool1d(2, {.stride = 1, .padding = {1, 0}, .layout = Layout::channels_last})),
             {0.5, 1.5, 2.5, 3.5}));
  const auto centred = [](const Var& y) { return y - mean(y, {1}, {.keep_axes = true}); };
  CHECK_FAILS(message("stream_test.cpp:", __LINE__ - 1, ": sum: it cannot run in a stream"), streamed(centred));

  const Layer spread = ConvTranspose1d(1, {.kernel = 4, .stride = 2, .layout = Layout::channels_last});
  CHECK(near(streamed(spread), part_of(Predictor(spread)(x), 1, {0, 8}), 1e-6));  // the rest waits for more steps
}

TEST_CASE("what works on each step alone streams") {
  const Tensor x = randn({2, 9, 6}, 1);
  const std::vector<Layer> models{
      [](const Var& y) { return top_k(y, 2).values + cast(argmin(y, {2}, {.keep_axes = true}), DType::f32); },
      [](const Var& y) {
        return scatter_add(y, 2, top_k(y, 2).indices, full_like(slice(y, 2, {0, 2}), 1));
      },
      [](const Var& y) {
        return cast(one_hot(argmax(y, {2}), 6), DType::f32) * logsumexp(y, {2}, {.keep_axes = true});
      },
      [](const Var& y) {
        return tile(pad(y, {0, 0, 2}, {0, 0, 1}, PadMode::reflect), {1, 1, 2});
      },
      [](const Var& y) { return vector_norm(y, {2}) + variance(y, {2}) + max(cumsum(y, 2, {.reverse = true}), {2}); },
      [](const Var& y) {
        return reshape(group_norm(reshape(y, {-1, 6}), 2), y.shape());
      },
      [](const Var& y) { return gradient(sum(square(tanh(y))), y); },
      [](const Var& y) { return vmap([](const Var& one) { return cumsum(one, 0); }, y); },
      [](const Var& y) { return cast(tanh(cast(y, DType::f16)), DType::f64); },
      Sequential{RMSNorm(), BatchNorm({.axes = NormAxes::all_but(-1)}), PReLU(), Dropout(0.5), LogSoftmax()},
  };
  for (const Layer& model : models) {
    INFO("model ", &model - models.data());
    Predictor predictor(model, streaming());
    CHECK(near(in_blocks(predictor, x, {5, 1, 3}), Predictor(model)(x), 1e-5));
  }
  const auto draw = [](const NamedParts& own, const Var& y) { return own.random("random").categorical(1e4 * y); };
  Predictor sampler(LambdaLayer({{"random", Random(1)}}, draw), streaming());
  CHECK(in_blocks(sampler, x, {5, 1, 3}) == evaluate(argmax(Graph().constant(x), {2})));
}

TEST_CASE("a sample goes on after padding only where all state stands still in it") {
  const Tensor x = randn({1, 6, 8}, 1);
  const Graph graph;
  const Tensor real = evaluate(gather(graph.constant(x), 1, graph.constant(Tensor({5}, {0, 1, 3, 4, 5}))));
  const auto second_block = [&](const Layer& model) {
    Predictor predictor(model, streaming());
    predictor.call({part_of(x, 1, {0, 3}), Tensor({1}, {2})});
    predictor.call({x, Tensor({1}, {0})});
    return predictor.call({part_of(x, 1, {3}), Tensor({1}, {3})})[0];
  };
  const Sequential reader{Linear(3), GRU(2)};
  const Tensor found = second_block(reader);
  CHECK(near(found, part_of(Predictor(reader)(real), 1, {2}), 1e-5));
  CHECK_FAILS("after a block in which it was padded", second_block(Sequential{causal_conv(1), GRU(2)}));
  CHECK_FAILS("after a block in which it was padded", second_block(Sequential{SinusoidalPositions(), GRU(2)}));
}

TEST_CASE("a layer can keep state of its own, beside those that are transformed") {
  struct Halve {
    static Types setup(const Types& inputs) { return inputs; }
    static void fprop(Forward<float> call) {
      std::ranges::transform(call.x(), call.y().begin(), [](float x) { return x / 2; });
    }
  };
  struct Delay {
    Layer inner = GRU(8);

    void members(Members& list) { list("inner", inner); }
    Var forward(const Var& x) const {
      const Graph& graph = x.graph();
      const Var y = apply(Halve{}, inner(x));
      const Type step{x.dtype(), {x.size(0), 1, x.size(2)}};
      if (!graph.streams()) return slice(concatenate({graph.constant(Tensor(step)), y}, 1), 1, {0, -1});
      const Parameter last = graph.stream_state(step);
      const Var longer = concatenate({graph.parameter(last), y}, 1);
      graph.update(last, slice(longer, 1, {-1}));
      return slice(longer, 1, {0, -1});
    }
  };
  const Sequential model{causal_conv(2), Delay{}, [](const Var& x) { return cumsum(x, 1); }};
  const Tensor x = randn({2, 11, 8}, 1);
  Predictor predictor(model, {.stream = true});  // on the CPU, which alone has the op's kernel
  const Tensor found = in_blocks(predictor, x, {4, 1, 0, 3});
  CHECK(near(found, Predictor(model)(x), 1e-5));

  const auto total = [](const Var& frame) {
    const Parameter sum = frame.graph().stream_state(frame.type());
    frame.graph().update(sum, frame.graph().parameter(sum) + frame);
    return frame.graph().parameter(sum);
  };
  Predictor by_frames(total, streaming());
  by_frames(ones({1, 2}));
  CHECK(near(by_frames(ones({1, 2})), {2, 2}));
}

TEST_CASE("a program of one's own streams its layers") {
  const Sequential model{causal_conv(3), [](const Var& x) { return cumsum(x, 1); }};
  const Tensor x = randn({1, 6, 8}, 1);
  const Tensor whole = Predictor(model)(x);
  const StreamState state;
  const Graph graph(Phase::inference, {.stream = state});
  const Var block = graph.input("block", {1, 2, 8});
  const Var y = model(block);
  Program program = compile(y);
  for (const Index first : {0, 2, 4}) {
    program.set(block, part_of(x, 1, {first, first + 2}));
    program.fprop();
    CHECK(near(program.value(y), part_of(whole, 1, {first, first + 2}), 1e-5));
  }
}

TEST_CASE("a fit that release 1.1 stopped in the middle of a stream goes on") {
  const ScratchFolder folder;
  std::filesystem::copy(TEST_DATA "/checkpoint_v1_stream.safetensors", folder.path() / "run");  // after two steps
  const StreamedFit resumed;
  resumed.run(folder.path() / "run", {});
  const StreamedFit unbroken;
  unbroken.run({}, {});
  for (const Parameter& weight : resumed.net.parameters())
    CHECK(near(weight.value(), unbroken.net.parameter(weight.name()).value(), 1e-6));
}

TEST_CASE("long delays, counts, picked steps and strides in series") {
  const auto echo = [](const Var& x) { return x + pad(slice(x, 1, {0, -6000}), {0, 6000, 0}, {0, 0, 0}); };
  const Tensor sound = randn({1, 6400, 1}, 1);
  Predictor delayed(echo, streaming());
  CHECK(near(in_blocks(delayed, sound, {64, 1000}), Predictor(echo)(sound), 1e-6));

  const auto running_mean = [](const Var& x) {
    return cumsum(x, 1) / x.graph().constant(generate({x.dtype(), {x.size(1), 1}}, [](Index i) { return 4 * i + 4; }));
  };
  const auto counted = [](const Var& x) {  // whose table would end in the padding of the last block
    return embedding(x.graph().constant(randn({17, 2}, 2)), cumsum(cast(select(x, 2, 0) < 100, DType::i64), 1));
  };
  const Tensor x = part_of(sound, 1, {0, 16});
  for (const Layer& model : {Layer(running_mean), Layer(counted)}) {
    Predictor predictor(model, streaming());
    CHECK(near(in_blocks(predictor, x, {11, 5}), Predictor(model)(x), 1e-6));
  }
  Predictor last([](const Var& y) { return gather(cumsum(y, 1), 1, y.graph().constant(-1, DType::i64)); }, streaming());
  last(ones({1, 2, 1}));
  CHECK(near(last(ones({1, 3, 1})), {5}));

  Predictor strided(Sequential{causal_conv(1, 7), causal_conv(1, 2)}, streaming());
  CHECK(strided(zeros({1, 0, 8})).size(1) == 0);
  CHECK_FAILS("a block of 4 steps is not a multiple of the stride, 14", strided(zeros({1, 4, 8})));
}

TEST_CASE("a custom op that says nothing of its axes streams if it keeps the steps apart") {
  struct Clipper {
    bool by_peak;

    static Types setup(const Types& inputs) { return inputs; }
    void fprop(Forward<float> call) const {
      const float peak = by_peak ? std::max(5.0F, std::ranges::max(call.x())) : 5;  // which acts only on loud input
      std::ranges::transform(call.x(), call.y().begin(), [&](float x) { return std::tanh(x / peak); });
    }
  };
  const Tensor x = randn({1, 9, 2}, 1);
  const Layer soft = [](const Var& y) { return apply(Clipper{false}, cumsum(y, 1)); };
  Predictor predictor(soft, {.stream = true});
  CHECK(near(in_blocks(predictor, x, {5, 1, 3}), Predictor(soft)(x), 1e-6));
  CHECK_FAILS("Clipper: it cannot run in a stream",
              Predictor([](const Var& y) { return apply(Clipper{true}, y); }, streaming())(x));
}

TEST_CASE("a model with lengths streams, and each sample may end in another block") {
  const Sequential model{causal_conv(2, 2), BatchNorm({.axes = NormAxes::all_but(-1)}), GRU(4),
                         TransformerEncoderLayer(2, 6, {.causal = true}), Linear(2)};
  const Tensor x = padded_with(randn({2, 12, 3}, 1), Tensor({2}, {12, 5}), not_a_number);
  const Tensor whole = Predictor(model).call({x, Tensor({2}, {12, 5})})[0];
  Predictor predictor(model, streaming());
  CHECK(near(predictor.call({part_of(x, 1, {0, 10}), Tensor({2}, {10, 5})})[0], part_of(whole, 1, {0, 5}), 1e-5));
  CHECK(near(predictor.call({part_of(x, 1, {10}), Tensor({2}, {2, 0})})[0], part_of(whole, 1, {5}), 1e-5));
}
