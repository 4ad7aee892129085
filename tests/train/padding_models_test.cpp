// Padding in models and losses as they are often written.
#include "sequences.hpp"

namespace {

const std::vector<Tensor>& utterances() {
  static const std::vector all{randn({5, 4}, 1, DType::f64), randn({11, 4}, 2, DType::f64),
                               randn({8, 4}, 3, DType::f64), randn({6, 4}, 4, DType::f64)};
  return all;
}

Layer norm_of_features() { return BatchNorm({.axes = NormAxes::all_but(-1)}); }

std::vector<Tensor> trained_values(const Layer& original, const Dataset& batch) {
  const Layer model = original.clone();
  Trainer(
      model, [](const Var& y, const Var&) { return mean(square(y - 1)); }, Sgd({.rate = 1}))
      .step(batch);
  return values_of(model);
}

void check_equal_values(const std::vector<Tensor>& found, const std::vector<Tensor>& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(near(found.at(i), expected[i], 1e-8));
}

/// Each sample gets what it gets alone. A step is the same with more padding, made by hand, and with sample weights.
void check_model(const Layer& model) {
  const std::vector<Tensor>& x = utterances();
  Predictor predictor(model);
  const Tensor outputs = predictor.call(pad_sequences(x))[0];
  for (Index i = 0; i < std::ssize(x); ++i) {
    const Tensor own = part_of(outputs, 0, {i, i + 1});
    const Tensor alone = predictor.call(pad_sequences({x[i]}))[0];
    CHECK(near(part_of(own, 1, {0, alone.size(1)}), alone, 1e-9));
  }
  std::vector<Tensor> wide = pad_sequences(x, 16);
  wide[0] = padded_with(wide[0], wide[1], not_a_number);
  const Tensor none = zeros({4});
  check_equal_values(trained_values(model, {wide, none}), trained_values(model, Dataset::of_sequences(x, none)));
  check_equal_values(trained_values(model, Dataset::of_sequences({x}, {none}, tensor({4}, {2, 0, 1, 1}))),
                     trained_values(model, Dataset::of_sequences(std::vector{x[0], x[0], x[2], x[3]}, none)));
}

}  // namespace

TEST_CASE("a crop back to an earlier count of steps restores the lengths") {
  constexpr Layout layout = Layout::channels_last;
  const Sequential down_and_up{Conv1d(4, {.stride = 2, .padding = 1, .layout = layout}),
                               ConvTranspose1d(4, {.kernel = 4, .stride = 2, .padding = 1, .layout = layout})};
  check_model(LambdaLayer({{"inner", down_and_up}}, [](const NamedParts& my, const Var& x) {
    return x + slice(my["inner"](x), 1, {0, x.size(1)});
  }));
  check_model(LambdaLayer({{"conv", Conv1d(4, {.padding = 2, .layout = layout})}, {"norm", norm_of_features()}},
                          [](const NamedParts& my, const Var& x, const Var& lengths) {
                            return zero_padding(my["norm"](slice(my["conv"](x), 1, {0, -2})), lengths);
                          }));
}

TEST_CASE("a crop restores the lengths also where it takes nothing off the batch") {
  constexpr Layout layout = Layout::channels_last;
  const auto parts = [&](Index stride) {
    return NamedParts{{"inner", Sequential{Conv1d(4, {.stride = stride, .padding = 1, .layout = layout}),
                                           ConvTranspose1d(4, {.kernel = stride, .stride = stride, .layout = layout})}},
                      {"norm", norm_of_features()}};
  };
  const auto cropped = [](const NamedParts& my, const Var& x) {
    return my["norm"](slice(my["inner"](x), 1, {0, x.size(1)}));
  };
  for (const Index stride : {2, 4}) {
    check_model(LambdaLayer(parts(stride), cropped));
    check_model(LambdaLayer(parts(stride), [&](const NamedParts& my, const Var& x, const Var& lengths) {
      return zero_padding(cropped(my, x), lengths);
    }));
  }
  for (const Index stride : {3, 5}) {
    const Layer model = LambdaLayer(parts(stride), cropped);
    const std::vector<Tensor> expected = trained_values(model, Dataset::of_sequences(utterances(), zeros({4})));
    for (Index steps = 12; steps < 22; ++steps)
      check_equal_values(trained_values(model, {pad_sequences(utterances(), steps), zeros({4})}), expected);
  }
  const Layer at_most = [](const Var& x) { return sum(slice(x + 1, 1, {0, 4}), {1}); };
  CHECK(near(Predictor(at_most).call({ones({2, 4, 1}), Tensor({2}, {1, 4})})[0], {2, 8}));
}

TEST_CASE("layers are masked after a slice of one's own, and after zero_padding") {
  check_model(LambdaLayer({{"norm", norm_of_features()}}, [](const NamedParts& my, const Var& x, const Var& lengths) {
    return my["norm"](slice(zero_padding(x, lengths), 1, {0, 7}));
  }));
  check_model(LambdaLayer({{"norm", norm_of_features()}}, [](const NamedParts& my, const Var& x, const Var& lengths) {
    const Var places = stack({lengths}, 1) - 1 - arange(x.graph(), x.size(1));
    return my["norm"](zero_padding(take_along_axis(x, 1, stack({maximum(places, 0)}, 2)), lengths));
  }));
}

TEST_CASE("after an op of one's own that moves the steps, a layer is right or refused") {
  using Move = std::function<Var(const Var&, const Var&)>;
  const Move reversed = [](const Var& x, const Var& lengths) {
    const Var places = stack({lengths}, 1) - 1 - arange(x.graph(), x.size(1));
    return take_along_axis(x, 1, stack({maximum(places, 0)}, 2));
  };
  const Move twice = [](const Var& x, const Var&) { return concatenate({x, x}, 1); };
  const Move inner = [](const Var& x, const Var&) { return slice(x, 1, {1, -1}); };
  const auto model = [](const Move& move, const Layer& next) {
    return LambdaLayer({{"next", Sequential{Linear(4), next}}}, [=](const NamedParts& my, const Var& x, const Var& n) {
      return zero_padding(my["next"](tanh(move(zero_padding(x, n), n))), n);
    });
  };
  const Dataset data = Dataset::of_sequences(utterances(), zeros({4}));
  const Layer centred = Conv1d(4, {.padding = 1, .layout = Layout::channels_last});
  for (const Layer& next : {norm_of_features(), centred}) {
    CHECK_FAILS(": take_along_axis(", trained_values(model(reversed, next), data));
    CHECK_FAILS(": slice(", trained_values(model(inner, next), data));
    CHECK_FAILS(": concatenate(", trained_values(model(twice, next), data));
  }
  for (const Layer& next :
       std::vector<Layer>{LayerNorm(), RMSNorm(), GRU(4), Softmax(-1), [](const Var& x) { return exp(x); }})
    check_model(model(reversed, next));
  const Move with_factor = [&](const Var& x, const Var& lengths) {
    return reversed(x, lengths) * stack({cast(sequence_mask(lengths, x.size(1)), x.dtype())}, 2);
  };
  check_model(model(with_factor, Sequential{centred, norm_of_features()}));
}

TEST_CASE("a pool over all steps is over each sample's own") {
  for (const auto pool : {max_pool, average_pool}) {
    check_model(Sequential{Linear(2), [=](const Var& x) { return flatten(pool(transpose(x), x.size(1), {})); }});
  }
  const MaxPool1d of_two(2, {.stride = 4, .layout = Layout::channels_last});
  CHECK(near(Predictor(of_two).call({ones({2, 2, 1}), Tensor({2}, {1, 2})})[0], {0, 1}));
}

TEST_CASE("a batch norm counts no padding where samples and steps have been merged") {
  const auto of_rows = [](const NamedParts& my, const Var& x) {
    return reshape(my["norm"](reshape(x, {-1, x.size(2)})), x.shape());
  };
  const LambdaLayer merged({{"norm", BatchNorm()}}, of_rows);
  check_model(merged);
  const Dataset data = Dataset::of_sequences(utterances(), zeros({4}));
  check_equal_values(trained_values(merged, data), trained_values(norm_of_features(), data));
}

TEST_CASE("lengths show by a mask that is a factor, or that goes to attention") {
  check_model(LambdaLayer({{"norm", norm_of_features()}}, [](const NamedParts& my, const Var& x, const Var& lengths) {
    return my["norm"](x) * stack({cast(sequence_mask(lengths, x.size(1)), x.dtype())}, 2);
  }));
  const auto attends = [](bool is_prefix) {
    return [=](const NamedParts& my, const Var& x, const Var& lengths) {
      const Var mask = reshape(sequence_mask(lengths, x.size(1)), {x.size(0), 1, x.size(1)});
      const Var y = my["before"](x);
      return attention(y, y, y, {.mask = is_prefix ? mask | triangular_mask(x.graph(), x.size(1), x.size(1)) : mask});
    };
  };
  check_model(LambdaLayer({{"before", Conv1d(4, {.padding = 1, .layout = Layout::channels_last})}}, attends(false)));
  CHECK(near(Predictor(LambdaLayer({{"before", ReLU()}}, attends(true))).call({ones({1, 3, 1}), Tensor({1}, {1})})[0],
             {1, 1, 1}, 1e-6));
}

TEST_CASE("a Sequential hands classes on as they are to a layer that holds a recurrent one") {
  const LambdaLayer speaks({{"voices", Embedding(4, 1)}, {"gru", GRU(2)}},
                           [](const NamedParts& my, const Var& x, const Var& speakers) {
                             return my["gru"](x + stack({my["voices"](speakers)}, 1));
                           });
  const std::vector<Tensor> inputs{randn({2, 3, 1}, 1), Tensor({2}, {1, 2})};
  const Tensor expected = Predictor(speaks).call(inputs)[0];
  CHECK(near(Predictor(Sequential{speaks}).call(inputs)[0], expected, 0));
}

TEST_CASE("a mask that a loss gets is padded as the outputs are") {
  const std::vector x{zeros({1, 1}), zeros({8, 1})};
  const Dataset data = Dataset::of_sequences(x, std::vector{ones({1, 1}), ones({8, 1})});
  const Layer with_mask = [](const Var& y, const Var& lengths) {
    return Vars{y, stack({cast(sequence_mask(lengths, y.size(1)), y.dtype())}, 2)};
  };
  const JointLoss by_mask{[](const Vars& y, const Vars& t) { return mean(square(y[0] - t[0]) * y[1]) / mean(y[1]); }};
  CHECK(near(Tensor({}, {Trainer(with_mask, by_mask, Sgd()).evaluate(data).loss}), {1}, 1e-6));

  const Layer with_labels = [](const Var& y) { return Vars{y, argmax(y, {2})}; };
  const JointLoss backwards{
      [](const Vars& y, const Vars& t) { return squared_error(slice(y[0], 1, {.step = -1}), t[0]); }};
  CHECK_FAILS("would mix padding", Trainer(with_labels, backwards, Sgd()).evaluate(data));
}

TEST_CASE("a C++ loop over padded steps is refused") {
  const Layer loop = [](const Var& x) {
    Var h = select(x, 1, 0);
    for (Index step = 1; step < x.size(1); ++step) h = tanh(h + select(x, 1, step));
    return h;
  };
  CHECK_FAILS("would mix padding", Predictor(loop).call(pad_sequences(utterances())));
}

TEST_CASE("padding that depends on whether the steps are even is refused") {
  const Layer centred = [](const Var& x) { return pad(x, {0, x.size(1) % 2, 0}, {0, 1, 0}); };
  for (const Index steps : {11, 12})
    CHECK_FAILS("would mix padding", Predictor(centred).call(pad_sequences(utterances(), steps)));
}

TEST_CASE("a loss counts no padding in outputs that have the steps first, or merged with the samples") {
  const std::vector<std::function<Var(const Var&)>> forms{[](const Var& x) {
                                                            return transpose(x, {1, 0, 2});
                                                          },
                                                          [](const Var& x) {
                                                            return reshape(x, {-1, 1});
                                                          }};
  const Dataset by_hand({zeros({2, 3, 1}), Tensor({2}, {1, 2})}, tensor({2, 3, 1}, {1, not_a_number, 7, 1, 1, inf}));
  for (const auto& form : forms) {
    const Loss loss = [&](const Var& y, const Var& t) { return squared_error(y, form(t)) + mean(y + 1); };
    Trainer trainer([&](const Var& x) { return form(x); }, loss, Sgd());
    for (const Index batch : {1, 2}) CHECK(trainer.evaluate(by_hand, batch).loss == 2);
  }
}

TEST_CASE("a metric that needs all outputs gets them padded alike") {
  const Loss worst = [](const Var& y, const Var& t) {
    const Var errors = mean(square(y - t + 1), {1, 2});
    return sum(errors * softmax(errors, 0));
  };
  Trainer trainer(Tanh(), worst, Sgd());
  const Dataset ragged = Dataset::of_sequences(utterances(), utterances());
  const std::vector<Tensor> wide = pad_sequences(utterances(), 16);
  const Tensor expected({}, {trainer.evaluate(ragged).loss});
  for (const Dataset& data : {ragged, Dataset(wide, wide[0])}) {
    for (const Index batch : {1, 3}) CHECK(near(Tensor({}, {trainer.evaluate(data, batch).loss}), expected, 1e-9));
  }
}

TEST_CASE("recomputed statistics count sample weights as repeats") {
  const std::vector<Tensor>& x = utterances();
  const Layer weighted = Sequential{norm_of_features(), Tanh(), norm_of_features()};
  Predictor(weighted).call(pad_sequences(x));
  const Layer repeated = weighted.clone();
  recompute_statistics(weighted, Dataset::of_sequences({x}, {zeros({4})}, tensor({4}, {2, 0, 1, 1})), {.batch = 2});
  recompute_statistics(repeated, Dataset::of_sequences(std::vector{x[0], x[0], x[2], x[3]}, zeros({4})), {.batch = 2});
  check_equal_values(values_of(weighted), values_of(repeated));

  const BatchNorm norm;
  const Tensor rows = tensor({3, 1}, {1, 3, 100});
  Predictor(norm).call({rows});
  recompute_statistics(norm, Dataset(rows, rows, tensor({3}, {0.25, 0.25, 0})));
  CHECK(near(norm.parameter("running_mean").value(), {2}));
  CHECK(near(norm.parameter("running_var").value(), {1}));
}
