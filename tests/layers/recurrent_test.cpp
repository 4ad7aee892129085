// tests/interop compares these layers with PyTorch's.
#include "sequences.hpp"

namespace {

/// It is not finite at an input of zeros.
struct UnitCell {
  Layer mix = Linear(4);

  void members(Members& list) { list("mix", mix); }
  Var forward(const Var& x, const Var& h) const {
    return tanh(mix(concatenate({x / sqrt(sum(square(x), {1}, {.keep_axes = true})), h}, 1)));
  }
};

}  // namespace

TEST_CASE("recurrent layers follow their formulas") {
  const auto two_steps = [](const Layer& layer) {
    Predictor predictor(layer);
    predictor(ones({1, 2, 1}));
    for (const Parameter& weight : layer.parameters()) weight.set(full(weight.value().shape(), 0.5));
    return predictor(ones({1, 2, 1}));
  };
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto driven = [](double h) { return 1.5 + h / 2; };
  CHECK(near(two_steps(RNN(1)), {std::tanh(1.5), std::tanh(driven(std::tanh(1.5)))}));

  const auto gru = [&](double h) {
    const double gate = sigmoid(driven(h));
    return gate * h + (1 - gate) * std::tanh(1 + gate * (h + 1) / 2);
  };
  CHECK(near(two_steps(GRU(1)), {gru(0), gru(gru(0))}));

  const double c = sigmoid(1.5) * std::tanh(1.5);
  const double h = sigmoid(1.5) * std::tanh(c);
  CHECK(near(two_steps(LSTM(1)), {h, sigmoid(driven(h)) * std::tanh(sigmoid(driven(h)) * (c + std::tanh(driven(h))))}));
}

TEST_CASE("recurrent layers have PyTorch's parameters, and give their final state") {
  const LSTM layer(3, {.layers = 2, .bidirectional = true, .output = RecurrentOutput::all, .bias = false});
  CHECK(message(types_of(layer.call(Graph().input("x", {5, 7, 2})))) == "f32[5,7,6], f32[4,5,3], f32[4,5,3]");
  CHECK(names_of(layer.parameters()) ==
        "weight_ih_l0[12,2] weight_hh_l0[12,3] weight_ih_l0_reverse[12,2] weight_hh_l0_reverse[12,3] "
        "weight_ih_l1[12,6] weight_hh_l1[12,3] weight_ih_l1_reverse[12,6] weight_hh_l1_reverse[12,3] ");
  const Layer copy = layer.clone();
  CHECK(copy.parameter("weight_hh_l1") != layer.parameter("weight_hh_l1"));
  CHECK(values_of(copy) == values_of(layer));
}

TEST_CASE("a sequence in two halves, with the state handed on, is the whole") {
  const GRU layer(5, {.layers = 2, .output = RecurrentOutput::all});
  const Var x = Graph().constant(randn({3, 9, 2}, 1));
  const Vars first = layer.call(slice(x, 1, {0, 4}));
  const Vars second = layer.call({slice(x, 1, {4}), first[1]});
  const Vars whole = layer.call(x);
  CHECK(near(evaluate(concatenate({first[0], second[0]}, 1)), evaluate(whole[0]), 1e-6));
  CHECK(near(evaluate(second[1]), evaluate(whole[1]), 1e-6));
}

TEST_CASE("padding changes nothing in a recurrent layer") {
  for (const RecurrentOutput output : {RecurrentOutput::sequence, RecurrentOutput::last}) {
    check_padding(RNN(4, {.output = output}), 3);
    check_padding(GRU(4, {.bidirectional = true, .output = output}), 3);
    check_padding(LSTM(4, {.layers = 2, .bidirectional = true, .output = output, .projection = 2}), 3);
  }
}

TEST_CASE("any cell makes a recurrent layer, which never sees the padding") {
  const Recurrent layer(UnitCell{}, {4}, {.bidirectional = true});
  const Tensor lengths = tensor({3}, {0, 5, 2}, DType::i64);
  const Tensor x = padded_with(randn({3, 5, 3}, 1), lengths, 0);
  const Results results = run_layer(layer, {x, lengths});
  CHECK(names_of(layer.parameters()) ==
        "cell_l0.mix.weight[4,7] cell_l0.mix.bias[4] cell_l0_reverse.mix.weight[4,7] cell_l0_reverse.mix.bias[4] ");
  CHECK(layer.parameters()[0].value() != layer.parameters()[2].value());
  for (const Tensor& gradient : results.gradients) CHECK(std::isfinite(gradient.at(0)));
  CHECK(check_gradients(layer, {x, lengths}));
}

TEST_CASE("recurrent layers pass the gradient check, and agree on all devices") {
  const Tensor lengths = tensor({2}, {3, 2}, DType::i64);
  CHECK(check_gradients(GRU(2, {.layers = 2, .dropout = 0.3}), {randn({2, 3, 2}, 1), lengths}, {.second_order = true}));
  CHECK(check_gradients(LSTM(2, {.bidirectional = true}),
                        {randn({2, 3, 2}, 1), randn({2, 2, 2}, 2), randn({2, 2, 2}, 3)}));

  const LSTM layer(40);
  const std::vector<Tensor> inputs{randn({13, 9, 5}, 1), rand_integers({13}, 10, 2)};
  const Results expected = run_layer(layer, inputs, {}, Phase::train, lowered());
  for (const Device& device : all_devices())
    CHECK(near(run_layer(layer, inputs, {}, Phase::train, {.device = device}), expected, 1e-5));
}

TEST_CASE("dropout acts between the layers, and only in training") {
  const Tensor x = randn({2, 4, 3}, 1);
  const GRU stacked(8, {.layers = 2, .dropout = 0.5});
  CHECK(run_layer(stacked, {x}).y != run_layer(stacked, {x}).y);
  CHECK(run_layer(stacked, {x}, {}, Phase::inference).y == run_layer(stacked, {x}, {}, Phase::inference).y);
  const GRU single(8, {.dropout = 0.5});
  CHECK(run_layer(single, {x}).y == run_layer(single, {x}).y);
}

TEST_CASE("mistakes with a recurrent layer are errors that give the values") {
  const Graph graph;
  const Var x = graph.input("x", {2, 5, 3});
  CHECK_FAILS("[samples, steps, features], not f32[2,5]", GRU(4)(select(x, 2, 0)));
  CHECK_FAILS("one for each sample, not i64[3]", GRU(4)(x, graph.input("lengths", {3}, DType::i64)));
  CHECK_FAILS("must be f32[1,2,4], f32[1,2,4], not f32[2,4]", LSTM(4)(x, graph.input("h", {2, 4})));
  CHECK_FAILS("the states (f32[2,3]), and gave back (f32[2,4])", Recurrent(UnitCell{}, {3})(x));
  CHECK_FAILS("sample 1 has the length 6, but there are 5 steps",
              run_layer(GRU(4), {randn(x.shape(), 1), tensor({2}, {5, 6}, DType::i64)}));
  CHECK_FAILS("sample 0 has the length -1", run_layer(GRU(4), {randn(x.shape(), 1), tensor({2}, {-1, 1}, DType::i64)}));
  CHECK_FAILS("at least 1, not 0", LSTM(0));
  CHECK_FAILS("only an LSTM", GRU(4, {.projection = 2}));
}

TEST_CASE("a Sequential hands lengths to the layers that take them") {
  const Sequential inner{Residual(GRU(4)), TransformerEncoderLayer(2, 3, {.dropout = 0})};
  const Sequential net{Linear(4), inner, Tanh(), LSTM(3, {.bidirectional = true, .output = RecurrentOutput::last})};
  const Tensor x = randn({2, 5, 3}, 1);
  const Tensor both = Predictor(net).call({x, tensor({2}, {5, 2}, DType::i64)})[0];
  CHECK(near(part_of(both, 0, {1}), Predictor(net)(part_of(part_of(x, 0, {1}), 1, {0, 2})), 1e-6));

  const Sequential turns{[](const Var& y) { return transpose(y); }, GRU(2)};
  CHECK_FAILS("the lengths are for f32[2,5,3]", Predictor(turns).call({x, tensor({2}, {1, 2}, DType::i64)}));
}
