// Several outputs and targets, weights for samples, and inputs that are not batches.
#include "support.hpp"

namespace {

Layer two_heads() {
  return LambdaLayer(
      {{"body", Linear(6)}, {"class", Linear(3)}, {"value", Linear(1)}}, [](const NamedParts& my, const Var& x) {
        const Var h = tanh(my["body"](x));
        return Vars{my["class"](h), my["value"](h), sum(square(x.graph().parameter(my["value"].parameter("weight"))))};
      });
}

void check_equal_runs(const std::function<Layer()>& make, const Loss& loss, const std::vector<Metric>& metrics,
                      const Dataset& weighted, const Dataset& repeated) {
  const Layer first = make();
  const Layer second = make();
  const TrainerOptions options{.device = all_devices().back(), .metrics = metrics};
  Trainer with_weights(first, loss, Sgd({.rate = 0.3}), options);
  Trainer with_repeats(second, loss, Sgd({.rate = 0.3}), options);
  for (int step = 0; step < 3; ++step)
    CHECK(with_weights.step(weighted) == doctest::Approx(with_repeats.step(repeated)).epsilon(1e-12));
  const Metrics expected = with_repeats.evaluate(repeated);
  for (const Index batch : {1, 2, 100}) {
    const Metrics found = with_weights.evaluate(weighted, batch);
    REQUIRE(found.all.size() == expected.all.size());
    for (const auto& entry : expected.all) CHECK(found[entry.first] == doctest::Approx(entry.second).epsilon(1e-12));
    CHECK(with_weights.evaluate(repeated, batch).loss == doctest::Approx(expected.loss).epsilon(1e-12));
  }
}

const JointLoss both_losses{[](const Vars& y, const Vars& targets) {
  return softmax_cross_entropy(y[0], targets[0]) + squared_error(y[1], targets[1]) + y[2] / 100;
}};

const Metric first_accuracy{"accuracy",
                            JointLoss{[](const Vars& y, const Vars& targets) { return accuracy(y[0], targets[0]); }}};

}  // namespace

TEST_CASE("a model with two heads learns two targets") {
  const Tensor x = randn({200, 3}, 1);
  const Var v = Graph().constant(x);
  const auto [train, test] =
      Dataset(x, {evaluate(argmax(v, {1})), evaluate(sum(v, {1}, {.keep_axes = true}) / 3)}).split(0.2, 1);
  Trainer trainer(two_heads(), both_losses, Adam({.rate = 0.03}), {.metrics = {first_accuracy}});
  const History history = trainer.fit(train, {.epochs = 40, .validation = test, .progress = false});
  CHECK(history["validation accuracy"].back() > 0.9);
  CHECK(history["validation loss"].back() < 0.2);
  CHECK_FAILS("but there are 3 and 2: make it a JointLoss", Trainer(two_heads(), SquaredError(), Sgd()).step(train));
}

TEST_CASE("a sample's weight counts as its repeats would, in every kind of mean") {
  const Tensor weights = tensor({5}, {2, 0, 1, 3, 1});
  const std::vector<Index> repeats{0, 0, 2, 3, 3, 3, 4};
  const Tensor x = randn({5, 4, 2}, 1, DType::f64);
  const Tensor labels({5, 4}, {0, 1, -1, -1, 2, 2, 2, 2, -1, -1, -1, -1, 1, 0, 2, -1, 0, 0, 1, 2});
  const auto linear = [] { return Layer(Linear(3)); };
  const auto check = [&](const std::function<Layer()>& make, const Loss& loss, const std::vector<Metric>& metrics,
                         const Tensor& input, const std::vector<Tensor>& targets) {
    check_equal_runs(make, loss, metrics, {input, targets, weights}, Dataset(input, targets).select(repeats));
  };
  check(linear, HuberLoss(), {{"error", AbsoluteError()}}, x, {randn({5, 4, 3}, 2, DType::f64)});
  check(linear, SoftmaxCrossEntropy({.class_weights = {1, 5, 2}, .ignore = -1}), {}, x, {labels});
  check(two_heads, both_losses, {first_accuracy}, x.reshaped({5, 8}),
        {rand_integers({5}, 3, 3), randn({5, 1}, 4, DType::f64)});

  CHECK_FAILS("the weight -1", Dataset(x, labels, tensor({5}, {1, 1, -1, 1, 1})));
  CHECK_FAILS("equally many samples", Dataset(x, labels, ones({4})));
  CHECK(Trainer(Linear(2), SquaredError(), Sgd()).step({x, x, zeros({5})}) == 0);
}

TEST_CASE("weights stay with their samples through sequences and augmentation") {
  const std::vector<Tensor> sequences{ones({2, 1}), ones({11, 1}), ones({3, 1})};
  const Dataset data =
      Dataset::of_sequences({sequences}, {sequences, tensor({3, 1}, {4, 5, 6})}, tensor({3}, {1, 2, 3}));
  const Dataset batch = data.select({2, 0});
  CHECK(batch.inputs().size() == 2);
  CHECK(batch.targets()[0].shape() == Shape{2, 8, 1});
  CHECK(near(batch.targets()[1], {6, 4}));
  CHECK(near(*batch.weights(), {3, 1}));

  const auto forgets = [](const Dataset& given, std::uint64_t) { return Dataset(given.inputs()[0], given.target()); };
  const Dataset plain(zeros({2, 1}), tensor({2, 1}, {1, 100}), tensor({2}, {1, 0}));
  CHECK(Trainer(Linear(1, {.bias = false}), SquaredError(), Sgd())
            .fit(plain, {.augment = forgets, .progress = false})["loss"][0] == 1);
}

TEST_CASE("a predictor takes a graph's nodes and edges whole") {
  const Layer total_of_neighbours = [](const Var& nodes, const Var& edges) {
    const Var sums = segment_sum(gather(nodes, 0, select(edges, 0, 0)), select(edges, 0, 1), nodes.size(0));
    return Vars{sums, sum(sums)};
  };
  const std::vector<Tensor> graph{tensor({3}, {1, 10, 100}), Tensor({2, 4}, {0, 1, 2, 2, 1, 0, 0, 1})};
  const std::vector<Tensor> found = Predictor(total_of_neighbours, {.batch = 2, .whole = true}).call(graph);
  CHECK(near(found[0], {110, 101, 0}));
  CHECK(found[1].item() == 211);
  CHECK_FAILS("the option whole", Predictor(total_of_neighbours).call(graph));
}
