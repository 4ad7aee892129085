// Padding in batch norms, losses, metrics and functions of one's own, with known values. The random models are in
// tests/layers/padding_law_test.cpp.
#include "sequences.hpp"

namespace {

const BatchNormOptions per_feature{.axes = NormAxes::all_but(-1), .averaging = BatchWeight{1}};
const Layer unchanged = [](const Var& x) { return x; };

std::vector<Tensor> of_lengths(const std::vector<Index>& lengths, Index width, std::uint64_t seed = 0) {
  std::vector<Tensor> all;
  all.reserve(lengths.size());
  for (const Index length : lengths) all.push_back(randn({length, width}, ++seed, DType::f64));
  return all;
}

/// All their steps as one sample, [1, steps, ...].
Tensor end_to_end(const std::vector<Tensor>& sequences) {
  const Graph graph;
  Vars pieces;
  for (const Tensor& sequence : sequences) pieces.push_back(graph.constant(sequence));
  return evaluate(stack({concatenate(pieces, 0)}, 0));
}

void check_same_values(const Layer& found, const Layer& expected) {
  const std::vector<Tensor> values = values_of(expected);
  for (std::size_t i = 0; i < values.size(); ++i) CHECK(near(values_of(found).at(i), values[i], 1e-9));
}

}  // namespace

TEST_CASE("batch norm counts no padding, wherever it is") {
  const Dataset tens = Dataset::of_sequences(std::vector{full({2, 1}, 10), full({8, 1}, 10)}, zeros({2}));
  const Loss any = [](const Var& y, const Var&) { return mean(y); };
  const auto own = [](const NamedParts& my, const Var& x, const Var& lengths) {
    return my["gru"](my["norm"](x), lengths);
  };
  for (int i = 0; i < 5; ++i) {
    const BatchNorm norm(per_feature);
    const Layer model = std::vector<Layer>{norm, Sequential{norm, Linear(1)}, Sequential{norm, GRU(2)}, Residual(norm),
                                           LambdaLayer({{"norm", norm}, {"gru", GRU(2)}}, own)}[i];
    Trainer(model, any, Sgd()).step(tens);
    CHECK(near(norm.parameter("running_mean").value(), {10}));
    norm.set_statistics(zeros({1}), ones({1}));
    recompute_statistics(model, tens, {.batch = 1});
    CHECK(near(norm.parameter("running_mean").value(), {10}));
    norm.set_statistics(zeros({1}), ones({1}));
    run_layer(model, {padded_with(tens.inputs()[0], tens.inputs()[1], not_a_number), tens.inputs()[1]});
    CHECK(near(norm.parameter("running_mean").value(), {10}));
  }
}

TEST_CASE("a step on padded sequences is a step on their real steps") {
  const std::vector<Tensor> x = of_lengths({3, 0, 11, 1}, 2);
  const std::vector<Tensor> y = of_lengths({3, 0, 11, 1}, 2, 9);
  const std::vector<Loss> losses{
      SquaredError(),
      AbsoluteError(),
      HuberLoss(),
      SigmoidCrossEntropy(),
      SoftmaxCrossEntropy(),
      [](const Var& a, const Var& b) { return sum(square(a - b)); },
      [](const Var& a, const Var& b) { return sqrt(squared_error(a, b)); },
      [](const Var& a, const Var& b) { return max(abs(a - b)); },
      [](const Var& a, const Var& b) {
        return variance(a - b, {0, 1, 2}, {.unbiased = true});
      },
      JointLoss{[](const Vars& a, const Vars& b) { return sum(abs(a[0] - b[0])) / a[0].size(); }}};
  for (const Loss& loss : losses) {
    INFO((&loss - losses.data()));
    BatchNormOptions options = &loss == losses.data() ? presets::chainer({.renorm = Renorm{2, 1}}) : presets::pytorch();
    options.axes = per_feature.axes;
    const Layer padded = Sequential{Linear(3), BatchNorm(options), Tanh(), Linear(2)};
    const Layer whole = padded.clone();
    Trainer first(padded, loss, Sgd());
    Trainer second(whole, loss, Sgd());
    const Dataset all(end_to_end(x), end_to_end(y));
    CHECK(near(Tensor({}, {first.step(Dataset::of_sequences(x, y))}), {second.step(all)}, 1e-9));
    check_same_values(padded, whole);
    for (const Index batch : {1, 3, 4}) {
      CHECK(near(Tensor({}, {first.evaluate(Dataset::of_sequences(x, y), batch).loss}), {second.evaluate(all).loss},
                 1e-9));
    }
  }

  const Dataset off_by_one =
      Dataset::of_sequences(std::vector{zeros({1, 1}), zeros({8, 1})}, std::vector{ones({1, 1}), ones({8, 1})});
  CHECK(Trainer(unchanged, SquaredError(), Sgd()).evaluate(off_by_one).loss == 1);
  CHECK(Trainer(Sequential{}, SquaredError(), Sgd()).evaluate(off_by_one).loss == 1);
  const Layer as_released = [](const Var& steps, const Var& lengths) { return zero_padding(steps, lengths); };
  CHECK(Trainer(as_released, SquaredError(), Sgd()).evaluate(off_by_one).loss == 1);
  const Dataset by_hand({zeros({2, 3, 1}), Tensor({2}, {1, 2})}, tensor({2, 3, 1}, {1, not_a_number, 7, 1, 1, inf}));
  CHECK(Trainer(unchanged, SquaredError(), Sgd()).evaluate(by_hand).loss == 1);
  CHECK(Trainer(as_released, SquaredError(), Sgd()).evaluate(by_hand).loss == 1);
  const Dataset generated =
      Dataset::of_sequences({Dataset::Samples(zeros({2, 8, 1}))}, std::vector{ones({1, 1}), ones({8, 1})});
  CHECK(Trainer(unchanged, SquaredError(), Sgd()).evaluate(generated).loss == 1);
}

TEST_CASE("padded labels count in no loss or metric, with weights or without") {
  const std::vector<Index> lengths{3, 20, 1, 9};
  const std::vector<Tensor> x = of_lengths(lengths, 3);
  std::vector<Tensor> labels(lengths.size());
  std::ranges::transform(lengths, labels.begin(), [](Index length) { return rand_integers({length}, 3, length); });
  const std::vector<Metric> metrics{
      {"top", [](const Var& y, const Var& t) { return accuracy(y, t, 2); }},
      {"same", [](const Var& y, const Var& t) { return mean(cast(equal(argmax(y, {-1}), t), DType::f64)); }}};
  const std::vector<Loss> losses{
      SoftmaxCrossEntropy(),
      SoftmaxCrossEntropy({.ignore = padding_label}),
      SoftmaxCrossEntropy({.ignore = 1}),
      SoftmaxCrossEntropy({.class_weights = {1, 2, 3}, .smoothing = 0.1}),
      [](const Var& y, const Var& t) {
        return softmax_cross_entropy(reshape(y, {-1, 3}), reshape(t, {-1}));
      },
      [](const Var& y, const Var& t) { return -mean(take_along_axis(log_softmax(y), 2, stack({t}, 2))); }};
  const Dataset weighted = Dataset::of_sequences({x}, {labels}, tensor({4}, {2, 1, 1, 0}));
  const Dataset repeated(end_to_end({x[0], x[0], x[1], x[2]}),
                         end_to_end({labels[0], labels[0], labels[1], labels[2]}));
  for (const Loss& loss : losses) {
    for (const auto& [data, same] :
         {std::pair(Dataset::of_sequences(x, labels), Dataset(end_to_end(x), end_to_end(labels))),
          {weighted, repeated}}) {
      INFO((&loss - losses.data()), " ", data.weights() != nullptr);
      const Layer padded = Linear(3);
      const Layer whole = padded.clone();
      Trainer first(padded, loss, Sgd(), {.metrics = metrics});
      Trainer second(whole, loss, Sgd(), {.metrics = metrics});
      CHECK(near(Tensor({}, {first.step(data)}), {second.step(same)}, 1e-9));
      check_same_values(padded, whole);
      for (const Index batch : {1, 3}) {
        const Metrics found = first.evaluate(data, batch);
        for (const auto& [name, value] : second.evaluate(same).all)
          CHECK(near(Tensor({}, {found[name]}), {value}, 1e-9));
      }
    }
  }
}

TEST_CASE("a mean for each sample is of its own steps") {
  const Loss by_sample = [](const Var& y, const Var& t) { return mean(squared_error(y, t, {Reduction::per_sample})); };
  const std::vector x{zeros({1, 1}), zeros({8, 1})};
  const std::vector y{full({1, 1}, 2), ones({8, 1})};
  Trainer trainer(unchanged, by_sample, Sgd());
  CHECK(trainer.evaluate(Dataset::of_sequences(x, y)).loss == 2.5);
  CHECK(trainer.evaluate(Dataset::of_sequences({x}, {y}, tensor({2}, {1, 3}))).loss == 1.75);
}

TEST_CASE("a batch norm in a recurrent cell counts only the samples that have not ended") {
  struct Cell {
    Layer norm = BatchNorm({.averaging = Cumulative{}});

    void members(Members& list) { list("norm", norm); }
    Var forward(const Var& x, const Var& h) const { return norm(x) + h; }
  };
  const Tensor lengths({3}, {2, 1, 2});
  const Tensor x = tensor({3, 4, 1}, {1, 2, 0, 0, 4, 0, 0, 0, 7, 8, 0, 0});
  const Recurrent layer(Cell{}, {1});
  run_layer(layer, {padded_with(x, lengths, not_a_number), lengths});
  CHECK(near(layer.parameter("cell_l0.norm.running_mean").value(), {4.5}));
  CHECK(near(layer.parameter("cell_l0.norm.running_var").value(), {13.5}));
  CHECK(near(layer.parameter("cell_l0.norm.num_batches_tracked").value(), {2}));
}

TEST_CASE("layers without lengths give each sample what it gets alone") {
  constexpr Layout layout = Layout::channels_last;
  check_padding(Conv1d(2, {.padding = 1, .layout = layout}), 3);
  check_padding(MaxPool1d(3, {.stride = 1, .padding = 1, .layout = layout}), 3);
  check_padding(
      Sequential{Conv1d(2, {.stride = 2, .padding = 1, .layout = layout}), GRU(2, {.output = RecurrentOutput::last})},
      3);
  check_padding(Sequential{GRU(2), GlobalAveragePool(layout)}, 3);
  check_padding(Sequential{[](const Var& x) { return log(abs(x)); }, Linear(2), GlobalMaxPool(layout)}, 3);
  check_padding([](const Var& x) { return select(x, 1, 0); }, 3);
  check_padding(
      [](const Var& x) { return attention(x, x, x, {.mask = triangular_mask(x.graph(), x.size(1), x.size(1), 1)}); },
      3);
  const auto hands_none_on = [](const NamedParts& my, const Var& x, const Var& lengths) {
    return my["after"](tanh(my["gru"](my["before"](x), lengths)));
  };
  const LambdaLayer own(
      {{"before", Conv1d(2, {.padding = 1, .layout = layout})}, {"gru", GRU(2)}, {"after", GlobalAveragePool(layout)}},
      hands_none_on);
  const Tensor x = randn({1, 7, 3}, 1);
  const Tensor three({1}, {3});
  CHECK(near(Predictor(own).call({x, three})[0], Predictor(own).call({part_of(x, 1, {0, 3}), three})[0], 1e-6));

  const Sequential of_tokens{Embedding(4, 3), Conv1d(2, {.padding = 1, .layout = layout}), SequenceAveragePool()};
  CHECK(near(Predictor(of_tokens).call({Tensor({1, 4}, {1, 2, -1, 99}), Tensor({1}, {2})})[0],
             Predictor(of_tokens)(Tensor({1, 2}, {1, 2})), 1e-6));
}

TEST_CASE("a loop of one's own stands still in the padding, also if it draws") {
  const Tensor x = tensor({2, 3, 1}, {1, 2, not_a_number, 3, inf, inf});
  for (const bool reverse : {false, true}) {
    const auto counts_up = [=](const NamedParts& my, const Var& steps) {
      const auto body = [&](const Vars& total, const Vars& step) {
        return Scanned{{total[0] + step[0] + 1 + 0 * my["drop"](step[0])}};
      };
      const Var start = steps.graph().constant(zeros({steps.size(0), 1}));
      return scan(body, {start}, {steps}, {.axis = 1, .reverse = reverse}).carried[0];
    };
    CHECK(near(run_layer(LambdaLayer({{"drop", Dropout(0.5)}}, counts_up), {x, Tensor({2}, {2, 1})}).y, {5, 4}));
  }
}

TEST_CASE("integers for each sample that make no sequence_mask are no lengths") {
  const auto conditional = [](const NamedParts& my, const Var& x, const Var& classes) {
    return my["pool"](x + 0 * stack({my["table"](classes)}, 1));
  };
  const LambdaLayer model({{"table", Embedding(3, 1)}, {"pool", GlobalAveragePool(Layout::channels_last)}},
                          conditional);
  CHECK(near(Predictor(model).call({tensor({2, 2, 1}, {1, 3, 5, 7}), Tensor({2}, {1, 0})})[0], {2, 6}));
  const auto of_class = [](const NamedParts& my, const Var& x, const Var& classes) {
    return my["pool"](where(stack({one_hot(classes, 2)}, 2), x, 0));
  };
  const LambdaLayer picks({{"pool", GlobalMaxPool(Layout::channels_last)}}, of_class);
  CHECK(near(Predictor(picks).call({tensor({2, 2, 1}, {1, 3, 5, 7}), Tensor({2}, {1, 0})})[0], {3, 5}));
}

TEST_CASE("what no mask mends is refused, with the op and the line") {
  const std::vector<Tensor> inputs{ones({2, 8, 1}), Tensor({2}, {3, 8})};
  const auto run_after_gru = [&](const Layer& layer) { return Predictor(Sequential{GRU(2), layer}).call(inputs); };
  const Layer flips = [](const Var& x) { return slice(x, 1, {.step = -1}); };
  const int line = __LINE__ - 1;
  CHECK_FAILS(message("padding_test.cpp:", line, ": layer 1: slice(f32[2,8,2]): it would mix"), run_after_gru(flips));
  CHECK_FAILS("slice(f32[2,8,2]): it would mix", run_after_gru([](const Var& x) { return slice(x, 1, {-4}); }));
  CHECK_FAILS("concatenate", run_after_gru([](const Var& x) { return concatenate({x, x}, 1); }));
  CHECK_FAILS("depends on the padded count of steps", run_after_gru([](const Var& x) { return x * x.size(1); }));
  CHECK_FAILS("depends on the padded count of steps",
              run_after_gru([](const Var& x) { return x / sum(full_like(x, 1)); }));
  CHECK_FAILS("axis 7 is outside", Predictor([](const Var& x) { return sum(x, {7}); }).call(inputs));

  // A number that equals the count of steps by chance stays what it is.
  CHECK(near(Predictor([](const Var& x) { return sum(x, {1}) / 8; }).call(inputs)[0], {0.375, 1}));

  const Loss backwards = [](const Var& y, const Var& t) { return squared_error(slice(y, 1, {.step = -1}), t); };
  const std::vector x{ones({1, 1}), ones({8, 1})};
  CHECK_FAILS("would mix padding", Trainer(unchanged, backwards, Sgd()).evaluate(Dataset::of_sequences(x, x)));
}

TEST_CASE("an op that says nothing of its axes is tried") {
  struct Copy {
    bool backwards;

    static Types setup(const Types& inputs) { return inputs; }
    void fprop(Forward<float> call) const {
      std::ranges::copy(call.x(), call.y().begin());
      if (backwards) std::ranges::reverse(call.y());
    }
  };
  const std::vector<Tensor> inputs{ones({2, 3, 1}), Tensor({2}, {1, 2})};
  const auto summed = [](Copy op) { return Predictor([=](const Var& x) { return sum(apply(op, x + 1), {1}); }); };
  CHECK(near(summed({false}).call(inputs)[0], {2, 4}));
  CHECK_FAILS("Copy(f32[2,3,1]): it would mix padding", summed({true}).call(inputs));
  const auto cell = [](const Var& x, const Var& h) { return apply(Copy{false}, x) + h; };
  CHECK(near(Predictor(Recurrent(cell, {1}, {.output = RecurrentOutput::last})).call(inputs)[0], {1, 2}));
}

TEST_CASE("a layer with weights for each step gets zeros for the padding") {
  const Tensor x = randn({2, 4, 3}, 1);
  const Tensor lengths({2}, {1, 3});
  const Sequential flat{Flatten(), Linear(2)};
  CHECK(near(Predictor(flat).call({padded_with(x, lengths, not_a_number), lengths})[0],
             Predictor(flat)(padded_with(x, lengths, 0)), 1e-6));

  const BatchNorm by_step({.axes = NormAxes::per_activation(), .averaging = BatchWeight{1}});
  run_layer(by_step, {tensor({3, 3}, {1, 9, 9, 3, 4, 9, 5, 6, 9}), Tensor({3}, {1, 2, 2})});
  CHECK(near(by_step.parameter("running_mean").value(), {3, 5, 0}));
  CHECK(near(by_step.parameter("running_var").value(), {4, 2, 1}));
}

TEST_CASE("a summary has one row for each layer of a padded model") {
  const std::string text =
      summary(Sequential{Sequential{Linear(2), Tanh()}, GRU(2)}, {{DType::f32, {2, 5, 3}}, {DType::i64, {2}}});
  CHECK(std::ranges::count(text, '\n') == 7);
}

TEST_CASE("a key that a boolean mask hides from every query has no effect") {
  const Tensor mask = tensor({2, 3}, {1, 0, 0, 1, 0, 1}, DType::boolean);
  const auto with = [](double hidden) { return tensor({1, 3, 2}, {1, 2, hidden, hidden, 3, 4}); };
  const Layer plain = [](const Var& q, const Var& memory, const Var& seen) {
    return attention(q, memory, memory, {.mask = seen});
  };
  for (const Layer& layer : {plain, Layer(MultiheadAttention(2))}) {
    const Results clean = run_layer(layer, {randn({1, 2, 2}, 1), with(0), mask});
    CHECK(near(run_layer(layer, {randn({1, 2, 2}, 1), with(not_a_number), mask}), clean, 0));
  }
}
