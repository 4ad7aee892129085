#include <future>
#include <set>

#include "support.hpp"

namespace {

/// The class is whether two coordinates have the same sign.
Dataset quadrants(Index samples, std::uint64_t seed = 1) {
  const Tensor x = randn({samples, 2}, seed);
  return {x, generate({DType::i64, {samples}}, [&](Index i) { return x.at(2 * i) * x.at(2 * i + 1) > 0; })};
}

Sequential small_net() { return {Linear(16), BatchNorm(), ReLU(), Dropout(0.1), Linear(2)}; }

}  // namespace

TEST_CASE("a trainer learns, and the same seed gives the same bits") {
  const auto train = [](std::uint64_t seed) {
    const Sequential net = small_net();
    const Adam adam({.rate = 0.03});
    Trainer trainer(net, SoftmaxCrossEntropy(), adam, {.seed = seed});
    trainer.fit(quadrants(500), {.epochs = 10, .schedule = cosine_decay(), .progress = false});
    CHECK(trainer.evaluate(quadrants(300, 2)).accuracy > 0.9);
    CHECK(adam.rate() == 0.03);
    return values_of(net);
  };
  CHECK(train(1) == train(1));
  CHECK(train(1) != train(2));
}

TEST_CASE("a convolutional network repeats bit for bit on each device") {
  const Dataset batch(randn({8, 1, 28, 28}, 1), rand_integers({8}, 10, 2));
  for (const Device& device : all_devices()) {
    const auto train = [&] {
      const Layer net = make_cnn();
      Trainer trainer(net, SoftmaxCrossEntropy(), Adam(), {.device = device});
      for (int step = 0; step < 2; ++step) trainer.step(batch);
      return values_of(net);
    };
    CHECK_MESSAGE(train() == train(), describe(device));
  }
}

TEST_CASE("a last batch of one sample joins the one before") {
  const Sequential net = small_net();
  Trainer(net, SoftmaxCrossEntropy(), Sgd()).fit(quadrants(9), {.batch = 4, .progress = false});
  CHECK(net.parameter("1.num_batches_tracked").value().item() == 2);
}

TEST_CASE("predictions and metrics do not depend on the batch size") {
  const Sequential net = small_net();
  Trainer trainer(net, SoftmaxCrossEntropy(), Sgd());
  const Dataset data = quadrants(23);
  trainer.step(data);
  for (const Index batch : {1, 5}) {
    CHECK(near(Predictor(net, {.batch = batch})(data.inputs()[0]), trainer.predict(data.inputs()[0]), 1e-6));
    CHECK(trainer.evaluate(data, batch).loss == doctest::Approx(trainer.evaluate(data).loss));
  }
}

TEST_CASE("freezing takes effect at the next step") {
  const Sequential net = small_net();
  Trainer trainer(net, SoftmaxCrossEntropy(), Sgd());
  trainer.step(quadrants(8));
  const std::vector<Tensor> before = values_of(net[1]);
  net[1].freeze();
  trainer.step(quadrants(8));
  CHECK(values_of(net[1]) == before);
  net[1].freeze(false);
  trainer.step(quadrants(8));
  CHECK(values_of(net[1]) != before);
}

TEST_CASE("bad data is an error that changes nothing") {
  const Sequential net = small_net();
  Trainer trainer(net, SoftmaxCrossEntropy(), Sgd());
  trainer.step(quadrants(8));
  const std::vector<Tensor> before = values_of(net);
  CHECK_FAILS("batch size must be at least 1", trainer.fit(quadrants(8), {.batch = 0}));
  CHECK_FAILS("no samples", trainer.fit(quadrants(0)));
  CHECK_FAILS("label 2 of sample 1", trainer.step({randn({2, 2}, 1), Tensor({2}, {0, 2})}));
  CHECK_FAILS("labels must be i64", trainer.step({randn({2, 2}, 1), zeros({2})}));
  CHECK_FAILS("this input needs f32[16,3]", trainer.step({randn({2, 3}, 1), Tensor({2}, {0, 1})}));
  CHECK_FAILS("equally many samples", Dataset(zeros({3, 2}), zeros({2})));
  CHECK(values_of(net) == before);
}

TEST_CASE("recomputed statistics are the whole set's, and nothing else changes") {
  const Sequential net{BatchNorm(), BatchNorm(), Linear(2)};
  Trainer trainer(net, SoftmaxCrossEntropy(), Sgd());
  trainer.step(quadrants(8));
  net[1].freeze();
  const std::vector<Tensor> frozen = values_of(net[1]);
  const std::vector<Tensor> weights = values_of(net[2]);

  const Dataset data(tensor({4, 2}, {1, 10, 2, 10, 3, 10, 6, 10}), zeros({4}));
  recompute_statistics(net, data, {.batch = 2});
  CHECK(near(net.parameter("0.running_mean").value(), {3, 10}));
  recompute_statistics(net, data);
  CHECK(near(net.parameter("0.running_var").value(), {14.0 / 3, 0}));
  CHECK(values_of(net[1]) == frozen);
  CHECK(values_of(net[2]) == weights);

  CHECK_FAILS("single element", recompute_statistics(net, data.select({0})));
  trainer.step({zeros({2, 2}), Tensor({2}, {0, 1})});  // with the usual weight again
  CHECK(near(net.parameter("0.running_mean").value(), {2.7, 9}));
}

TEST_CASE("recomputed statistics do not depend on the batch size") {
  const Dataset data(generate({DType::f32, {258, 1}}, std::identity()), zeros({258}));
  const auto cube = [](const Var& x) { return x * x * x; };
  double sixth_moment = 0;
  for (int i = 0; i < 258; ++i) sixth_moment += std::pow((i - 128.5) / std::sqrt(5568.5 * 257 / 258), 6) / 258;
  for (const Index batch : {1, 2, 100, 256, 258}) {
    INFO(batch);
    const Sequential net{BatchNorm(), Dropout(0.5), cube, BatchNorm(presets::deeppy())};
    Predictor{net}(ones({1, 1}));
    recompute_statistics(net, data, {.batch = batch});
    CHECK(near(net.parameter("0.running_mean").value(), {128.5}));
    CHECK(near(net.parameter("0.running_var").value(), {5568.5}));
    CHECK(near(net.parameter("3.running_mean").value(), {0}));
    CHECK(near(net.parameter("3.running_inv_std").value(), {1 / std::sqrt(sixth_moment + 1e-5)}));
    CHECK_FAILS("call freeze(false)", recompute_statistics(WeightAverage(net), data));
  }
}

TEST_CASE("recomputed statistics count each element once, under a mask and in a loop") {
  const Dataset data(tensor({3, 1, 2}, {1, -9, 2, 3, -9, 6}), zeros({3}));
  const LambdaLayer masked({{"norm", BatchNorm()}},
                           [](const NamedParts& my, const Var& x) { return my["norm"](x, x > 0); });
  const Layer looped = Recurrent(Sequential{[](const Var& x, const Var&) { return x; }, BatchNorm()}, {1});
  const Dataset steps(tensor({2, 2, 1}, {1, 2, 3, 6}), zeros({2}));
  for (const auto& [net, set] : {std::pair<Layer, Dataset>{masked, data}, {looped, steps}}) {
    Predictor{net}(set.inputs()[0]);
    recompute_statistics(net, set, {.batch = 1});
    CHECK(near(net.state()[0].value(), {3}));
    CHECK(near(net.state()[1].value(), {14.0 / 3}));
  }
}

TEST_CASE("early stopping gives the best epoch's weights back") {
  const Sequential net = small_net();
  Trainer trainer(net, SoftmaxCrossEntropy(), Adam({.rate = 0.05}));
  const Dataset unrelated(randn({40, 2}, 5), rand_integers({40}, 2, 6));
  std::vector<std::vector<Tensor>> weights;
  const History history =
      trainer.fit(quadrants(64), {.epochs = 100,
                                  .validation = unrelated,
                                  .patience = 3,
                                  .after_epoch = [&](const History&) { weights.push_back(values_of(net)); },
                                  .progress = false});
  const Index best = history.best.value_or(-1);
  CHECK(history.epochs() == best + 4);
  CHECK(values_of(net) == weights.at(best));
  CHECK(trainer.evaluate(unrelated, FitOptions().batch).loss == std::ranges::min(history["validation loss"]));
  CHECK_FAILS("needs validation data", trainer.fit(quadrants(64), {.patience = 3}));
}

TEST_CASE("several inputs, augmentation, metrics and callbacks") {
  const Sequential net{[](const Var& a, const Var& b) { return concatenate({a, b}, 1); }, Linear(1)};
  const Dataset data({randn({50, 1}, 1), randn({50, 1}, 2)}, randn({50, 1}, 2));
  Trainer trainer(net, HuberLoss(), Sgd({.rate = 0.5}), {.metrics = {{"error", AbsoluteError()}}});
  std::set<std::uint64_t> seeds;
  const auto negate_target = [&](const Dataset& batch, std::uint64_t seed) {
    seeds.insert(seed);
    return Dataset({batch.inputs()[0], batch.inputs()[1]}, evaluate(-Graph().constant(batch.target())));
  };
  const auto stop_at_52 = [&](Index step, double) {
    if (step == 52) trainer.stop();
  };
  const History history = trainer.fit(data, {.epochs = 20,
                                             .batch = 10,
                                             .schedule = step_decay(48, 0.5),
                                             .augment = negate_target,
                                             .validation = data,
                                             .after_step = stop_at_52,
                                             .progress = false});
  CHECK(seeds.size() == 53);
  CHECK(history.columns == std::vector<std::string>{"rate", "loss", "validation loss", "validation error"});
  CHECK(history.epochs() == 10);
  CHECK(history["rate"].back() == 0.25);
  CHECK(near(net.parameter("1.weight").value(), {0, -1}, 1e-4));
  CHECK(trainer.evaluate(data)["error"] ==
        doctest::Approx(evaluate(mean(abs(2 * Graph().constant(data.target())))).item()));
  CHECK(std::isnan(trainer.evaluate(data).accuracy));
}

TEST_CASE("accuracy gives a tie to the first class, and never counts NaN") {
  const Graph graph;
  const Var scores = graph.constant(tensor({4, 3}, {1, 1, 0, 1, 1, 0, 3, 2, 1, 1, not_a_number, 0}));
  const Var labels = graph.constant(Tensor({4}, {0, 1, 2, 0}));
  CHECK(evaluate(accuracy(scores, labels)).item() == 0.25);
  CHECK(evaluate(accuracy(scores, labels, 2)).item() == 0.5);
  CHECK(evaluate(binary_accuracy(graph.constant(tensor({4}, {2, -1, 3, not_a_number})),
                                 graph.constant(tensor({4}, {1, 0, 0, 0}))))
            .item() == 0.5);
}

TEST_CASE("a loss that skips the label -1 can be evaluated, and such a sample counts as wrong") {
  const Loss skipping = [](const Var& logits, const Var& labels) {
    return softmax_cross_entropy(logits, where(labels < 0, 0, labels));
  };
  Trainer trainer(Sequential{}, skipping, Sgd());
  CHECK(trainer.evaluate({tensor({4, 2}, {1, 0, 0, 1, 1, 0, 1, 0}), Tensor({4}, {0, 1, -1, 1})}).accuracy == 0.5);
}

TEST_CASE("one trainer evaluates labels and probabilities in turn") {
  Trainer trainer(Sequential{}, SoftmaxCrossEntropy(), Sgd());
  const Tensor scores = tensor({2, 2}, {1, 0, 1, 0});
  CHECK(trainer.evaluate({scores, Tensor({2}, {0, 1})}).accuracy == 0.5);
  CHECK(std::isnan(trainer.evaluate({scores, full({2, 2}, 0.5)}).accuracy));
}

TEST_CASE("predicting before a fit leaves the first weights to the trainer's seed") {
  const auto weights = [](bool predicts_first) {
    const Sequential net = small_net();
    Trainer trainer(net, SoftmaxCrossEntropy(), Sgd(), {.seed = 5});
    if (predicts_first) trainer.predict(zeros({1, 2}));
    trainer.step(quadrants(8));
    return values_of(net);
  };
  CHECK(weights(true) == weights(false));
}

TEST_CASE("a predictor takes any number of samples, and follows training") {
  const Sequential net = small_net();
  Trainer trainer(net, SoftmaxCrossEntropy(), Sgd());
  trainer.step(quadrants(8));
  Predictor predictor(net);
  CHECK(predictor(zeros({0, 2})).shape() == Shape{0, 2});
  const std::array input{0.5F, -1.F};
  std::array<float, 2> output{};
  for (int round = 0; round < 2; ++round) {
    predictor.run({1, 2}, input, output);
    CHECK(near(Tensor({1, 2}, output), run_layer(net, {Tensor({1, 2}, input)}, {}, Phase::inference).y, 1e-6));
    trainer.step(quadrants(8));
  }
  CHECK_FAILS("room for 1", predictor.run({1, 2}, input, std::span(output).first(1)));
  CHECK_FAILS("cannot be set to f32[1]", predictor.run({1, 2}, std::span(input).first(1), output));
}

TEST_CASE("a predictor refuses a second thread, and is free again after an error") {
  std::function<void()> meanwhile = [] {};
  Predictor predictor([&](const Var& x) {
    meanwhile();
    return x;
  });
  meanwhile = [&] { std::async(std::launch::async, [&] { predictor(ones({1})); }).get(); };
  CHECK_FAILS("two threads are using one Predictor", predictor(ones({2})));
  meanwhile = [] {};
  CHECK(predictor(ones({2})) == ones({2}));
}

TEST_CASE("a history's names stay text in CSV and SVG") {
  const History history{{"loss", "=1+\"<b>&"}, {{2, 0.5}, {not_a_number, 0.25}}};
  const ScratchFile file;
  history.write_csv(file.path());
  CHECK(file.contents() == "epoch,loss,\"'=1+\"\"<b>&\"\n1,2,0.5\n2,nan,0.25\n");
  history.write_svg(file.path());
  CHECK(file.contents().find(">=1+\"&#60;b&#62;&#38;</text>") != std::string::npos);
  CHECK(file.contents().find("nan") == std::string::npos);
}

TEST_CASE("a mean with class weights is that of the whole set, at every batch size") {
  const Dataset data(tensor({4, 2}, {2, 0, 2, 0, 2, 0, 2, 0}), Tensor({4}, {0, 0, 0, 1}));
  const Layer identity = [](const Var& x) { return x; };
  const Loss both = [](const Var& y, const Var& labels) {
    return softmax_cross_entropy(y, labels, {.class_weights = {0, 1}}) +
           2 * softmax_cross_entropy(y, labels, {.class_weights = {1, 9}});
  };
  Trainer trainer(identity, SoftmaxCrossEntropy({.class_weights = {1, 9}}), Sgd(),
                  {.metrics = {{"second", SoftmaxCrossEntropy({.class_weights = {0, 1}})}, {"both", both}}});
  for (const Index batch : {1, 2, 3, 4}) {
    const Metrics metrics = trainer.evaluate(data, batch);
    CHECK(near(Tensor({3}, {metrics.loss, metrics["second"], metrics["both"]}), {1.626928, 2.126928, 5.380784}));
    CHECK(near(full({}, trainer.evaluate(data.select({0, 3}), batch).loss), {1.926928}));
  }
}

TEST_CASE("a batch of no weight has no gradient") {
  for (const double smoothing : {0.0, 0.1}) {
    const Layer net = Linear(2, {.bias = false, .initializer = init::constant(1)});
    Trainer trainer(net, SoftmaxCrossEntropy({.class_weights = {0, 1}, .smoothing = smoothing}), Sgd());
    CHECK(trainer.step({randn({3, 4}, 1), zeros({3}, DType::i64)}) == 0);
    CHECK(net.parameter("weight").value() == ones({2, 4}));
  }
}

TEST_CASE("a first step that is too large leaves nothing behind") {
  const auto images = [](Index size) { return Dataset(randn({8, 1, size, size}, 1), rand_integers({8}, 2, 2)); };
  const auto train = [&](bool fail_first) {
    const Sequential net{Conv2d(4), Flatten(), Linear(2)};
    Trainer trainer(net, SoftmaxCrossEntropy(), Adam({}, {.accumulate = 2}), {.max_arena_bytes = 1 << 20});
    if (fail_first) CHECK_FAILS("max_arena_bytes", trainer.fit(images(200), {.batch = 4, .progress = false}));
    trainer.fit(images(6), {.batch = 4, .progress = false});
    return values_of(net);
  };
  CHECK(train(true) == train(false));
}

TEST_CASE("several threads may evaluate and predict with one trainer") {
  Trainer trainer(small_net(), SoftmaxCrossEntropy(), Sgd(), {.device = {.threads = 1}});
  const std::array sets{quadrants(900, 1), quadrants(1000, 2)};
  const auto results = [&](const Dataset& data) {
    return std::pair(trainer.evaluate(data, 8).loss, trainer.predict(data.inputs()[0]));
  };
  const auto repeats = [&](const Dataset& data, const std::pair<double, Tensor>& expected) {
    int right = 0;
    for (int i = 0; i < 100; ++i) right += results(data) == expected ? 1 : 0;
    return right;
  };
  const std::array expected{results(sets[0]), results(sets[1])};
  auto other = std::async(std::launch::async, repeats, sets[1], expected[1]);
  CHECK(repeats(sets[0], expected[0]) == 100);
  CHECK(other.get() == 100);
}

TEST_CASE("during a fit, another thread evaluates the weights of one step, and cannot start a second fit") {
  const Dataset data = quadrants(64);
  std::set<double> losses;
  Trainer alone(small_net(), SoftmaxCrossEntropy(), Sgd());
  losses.insert(alone.evaluate(data, 4).loss);
  const auto note = [&](Index, double) { losses.insert(alone.evaluate(data, 4).loss); };
  const History expected =
      alone.fit(data, {.epochs = 50, .batch = 8, .schedule = cosine_decay(), .after_step = note, .progress = false});

  Trainer shared(small_net(), SoftmaxCrossEntropy(), Sgd());
  const auto fit_too = [&](const History&) {
    std::async(std::launch::async, [&] { CHECK_FAILS("two threads are fitting", shared.fit(data)); }).get();
  };
  auto fit = std::async(std::launch::async, [&] {
    return shared.fit(
        data, {.epochs = 50, .batch = 8, .schedule = cosine_decay(), .after_epoch = fit_too, .progress = false});
  });
  for (int i = 0; i < 200; ++i) CHECK(losses.contains(shared.evaluate(data, 4).loss));
  CHECK(fit.get().rows == expected.rows);
}
