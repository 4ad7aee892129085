// A program that is run again on its checkpoint, changed or not.
#include <fstream>

#include "support.hpp"

namespace {

/// All that a program decides.
struct Script {
  Layer activation = ReLU();
  double dropout = 0.1;
  double momentum = 0.1;
  Initializer initializer = init::he_normal();
  Loss loss = SoftmaxCrossEntropy();
  std::function<Optimizer()> optimizer = [] { return Adam({.rate = 0.05}); };
  std::function<void(const Layer&)> prepare = [](const Layer&) {};
  Dataset data{randn({24, 4}, 1), rand_integers({24}, 3, 2)};
  std::optional<BatchSource> source{};
  std::vector<Metric> metrics{{"second", [](const Var& y, const Var& t) { return accuracy(y, t, 2); }}};
  double decay = 0.9;
  Device device{.threads = 1};
  FitOptions options{.epochs = 4, .batch = 8, .validation = Dataset(randn({9, 4}, 3), rand_integers({9}, 3, 4))};

  Layer model() const {
    return Sequential{Linear(8, {.initializer = initializer}), BatchNorm({.averaging = BatchWeight{momentum}}),
                      activation, Dropout(dropout), Linear(3)};
  }

  std::vector<Tensor> run(const std::filesystem::path& checkpoint, Index stop_after = -1) const {
    return run(model(), checkpoint, stop_after);
  }

  std::vector<Tensor> run(const Layer& net, const std::filesystem::path& checkpoint, Index stop_after = -1) const {
    prepare(net);
    Trainer trainer(net, loss, optimizer(),
                    {.device = device, .metrics = metrics, .average = WeightAverage(net, {.decay = decay})});
    FitOptions all = options;
    all.checkpoint = checkpoint;
    all.after_step = [&](Index step, double value) {
      if (options.after_step) options.after_step(step, value);
      if (step == stop_after) trainer.stop();
    };
    warnings_of([&] { source ? trainer.fit(*source, all) : trainer.fit(data, all); });
    return values_of(net);
  }
};

using Change = std::pair<std::string, std::function<void(Script&)>>;

std::string bytes_of(const std::filesystem::path& path) {
  std::ifstream stream(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

/// Both in the middle of the run and after it.
void check_refused(const Script& original, const std::vector<Change>& changes) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "run";
  for (const Index stop_after : {4, -1}) {
    original.run(path, stop_after);
    const std::string stored = bytes_of(path);
    for (const auto& change : changes) {
      INFO(change.first, ", stopped after ", stop_after);
      Script changed = original;
      change.second(changed);
      const Layer net = changed.model();
      CHECK_FAILS(change.first, changed.run(net, path));
      CHECK_FALSE(net.parameter("0.weight").has_value());
      CHECK(bytes_of(path) == stored);
    }
  }
  CHECK(original.run(path) == original.run({}));
  original.run(folder.path() / "unbroken");
  CHECK(bytes_of(path) == bytes_of(folder.path() / "unbroken"));
}

Tensor nudged(Tensor tensor, Index element, float by) {
  tensor.view<float>()[element] += by;
  return tensor;
}

BatchSource source_with(std::uint64_t seed) {
  return {3, [=](const BatchRequest& request) {
            return Dataset(randn({8, 4}, seed + request.seed), rand_integers({8}, 3, request.seed));
          }};
}

auto lion_with(double beta) {
  return [=] {
    return CustomOptimizer({.rate = 0.01, .state = {"mean"}}, [=](ParameterStep& p) {
      p.weights -= p.rate * sign(p.state("mean") = beta * p.state("mean") + p.gradient);
    });
  };
}

}  // namespace

TEST_CASE("a changed program is refused by name, and loses nothing") {
  const auto optimizer = [](auto make) { return [=](Script& s) { s.optimizer = make; }; };
  check_refused(
      {},
      {{"rate, from 0.05 to 0.01", optimizer([] { return Adam({.rate = 0.01}); })},
       {"to (AdamW", optimizer([] { return AdamW({.rate = 0.05, .weight_decay = 0}); })},
       {"to (Sgd", optimizer([] { return Sgd({.rate = 0.05}); })},
       {"beta2 0.99,", optimizer([] { return Adam({.rate = 0.05, .beta2 = 0.99}); })},
       {"weight decay 0.1", optimizer([] { return Adam({.rate = 0.05, .weight_decay = 0.1}); })},
       {"accumulate 2", optimizer([] { return Adam({.rate = 0.05}, {.accumulate = 2}); })},
       {"group '0.*'", optimizer([] {
          return Adam({.rate = 0.05}, {.groups = {{"0.*", 2}}});
        })},
       {"other outputs", [](Script& s) { s.activation = Tanh(); }},
       {"other outputs", [](Script& s) { s.activation = LeakyReLU(0.01); }},
       {"other outputs", [](Script& s) { s.dropout = 0.2; }},
       {"updates its state", [](Script& s) { s.momentum = 0.2; }},
       {"the gradient", [](Script& s) { s.activation = [](const Var& x) { return x + stop_gradient(relu(x) - x); }; }},
       {"first value of '0.weight'", [](Script& s) { s.initializer = init::he_uniform(); }},
       {"first value of '4.bias'",
        [](Script& s) { s.prepare = [](const Layer& net) { net.parameter("4.bias").set(ones({3})); }; }},
       {"whether '0.bias' is frozen", [](Script& s) { s.prepare = [](const Layer& net) { net.layer("0").freeze(); }; }},
       {"changed the loss", [](Script& s) { s.loss = SoftmaxCrossEntropy({.smoothing = 0.1}); }},
       {"changed the loss",
        [](Script& s) {
          s.loss = SoftmaxCrossEntropy({.class_weights = {1, 2, 3}});
        }},
       {"a metric", [](Script& s) { s.metrics[0].mean = SoftmaxCrossEntropy(); }},
       {"the training data",
        [](Script& s) {
          s.data = {randn({24, 4}, 5), s.data.target()};
        }},
       {"the training data",
        [](Script& s) {
          s.data = {nudged(s.data.inputs()[0], 95, 0.01F), s.data.target()};
        }},
       {"the training data",
        [](Script& s) {
          s.data = {s.data.inputs()[0], rand_integers({24}, 3, 5)};
        }},
       {"the training data",
        [](Script& s) { s.data = Dataset(s.data.inputs()[0], s.data.target(), rand_uniform({24}, 0, 1, 1)); }},
       {"the validation data", [](Script& s) { s.options.validation = s.data; }},
       {"the validation, from", [](Script& s) { s.options.validation.reset(); }},
       {"the augmentation",
        [](Script& s) { s.options.augment = [](const Dataset& batch, std::uint64_t) { return batch; }; }},
       {"the average's decay", [](Script& s) { s.decay = 0.5; }},
       {"the count of epochs", [](Script& s) { s.options.epochs = 1; }}});
}

TEST_CASE("so is one with another rule or penalty, whatever its batches are") {
  std::uint64_t calls = 0;
  const auto make = [&](const BatchRequest&) { return Dataset(randn({8, 4}, ++calls), full({8, 4}, 30)); };
  const auto fit = [&](const std::filesystem::path& path, const Layer& activation, double penalty, double beta) {
    const Sequential net{Linear(4), activation};
    const Loss loss = [&](const Var& y, const Var& t) {
      return squared_error(y, t) + penalty * sum(square(y.graph().parameter(net.parameter("0.weight"))));
    };
    Trainer(net, loss, lion_with(beta)()).fit(BatchSource{3, make}, {.checkpoint = path, .progress = false});
  };
  const ScratchFolder folder;
  fit(folder.path() / "run", ReLU(), 0, 0.9);
  CHECK_FAILS("other outputs", fit(folder.path() / "run", Tanh(), 0, 0.9));
  CHECK_FAILS("its penalty", fit(folder.path() / "run", ReLU(), 1e-6, 0.9));
  CHECK_FAILS("the optimizer's rule", fit(folder.path() / "run", ReLU(), 0, 0.95));
  CHECK(calls == 3);
}

TEST_CASE("so is one with other pretrained weights, on another thread count too") {
  const ScratchFolder folder;
  const auto run = [&](std::uint64_t seed, int threads) {
    const auto load = [=](const Layer& net) {
      net.parameter("0.weight").set(randn({8, 4}, seed));
      net.parameter("4.weight").set(randn({3, 8}, seed));
    };
    return Script{.prepare = load, .device = {.threads = threads}}.run(folder.path() / "run");
  };
  const std::vector<Tensor> values = run(1, 1);
  CHECK_FAILS("the first weights", run(2, 2));
  CHECK(run(1, 2) == values);
}

TEST_CASE("so is one with another teacher, or another built-in schedule") {
  const ScratchFolder folder;
  const auto fit = [&](double taught, double last) {
    const Parameter teacher(full({}, taught));
    teacher.frozen().set(true);
    Script script{.loss = [&](const Var& y, const Var&) { return mean(square(y - y.graph().parameter(teacher))); }};
    script.options.schedule = cosine_decay(last);
    return script.run(folder.path() / "run");
  };
  const std::vector<Tensor> values = fit(1, 0);
  CHECK_FAILS("a function has captured", fit(2, 0));
  CHECK_FAILS("the schedule", fit(1, 0.1));
  CHECK(fit(1, 0) == values);
}

TEST_CASE("so is one that streams, at the end of an epoch too") {
  const ScratchFolder folder;
  const auto fit = [&](bool stream) {
    Trainer(GRU(2), SquaredError(), Sgd(), {.stream = stream})
        .fit({ones({4, 3, 2}), ones({4, 3, 2})},
             {.batch = 2, .shuffle = false, .checkpoint = folder.path() / "run", .progress = false});
  };
  fit(false);
  CHECK_FAILS("the stream, from (none) to (one)", fit(true));
}

TEST_CASE("a new source, augmentation or schedule takes effect, and is an error once no step is left") {
  const auto shifted = [](float by) {
    return
        [=](const Dataset& batch, std::uint64_t) { return Dataset(nudged(batch.inputs()[0], 0, by), batch.target()); };
  };
  Script original{.source = source_with(1)};
  original.options = {.epochs = 4, .augment = shifted(1), .validation_source = source_with(2)};
  const std::vector<Change> changes{{"the training data", [](Script& s) { s.source = source_with(3); }},
                                    {"the augmentation", [&](Script& s) { s.options.augment = shifted(2); }},
                                    {"the schedule", [](Script& s) { s.options.schedule = cosine_decay(); }}};
  const ScratchFolder folder;
  const std::vector<Tensor> unchanged = original.run(folder.path() / "ended");
  for (const Change& change : changes) {
    Script changed = original;
    change.second(changed);
    CHECK_FAILS(change.first, changed.run(folder.path() / "ended"));
    const std::filesystem::path path = folder.path() / change.first;
    original.run(path, 4);
    const std::vector<Tensor> values = changed.run(path);
    CHECK(values != unchanged);
    CHECK(changed.run(path) == values);
  }
  CHECK(original.run(folder.path() / "ended") == unchanged);
  for (const Index stop_after : {1, 7, -1}) original.run(folder.path() / "broken", stop_after);
  CHECK(bytes_of(folder.path() / "broken") == bytes_of(folder.path() / "ended"));
  original.options.validation_source = source_with(3);
  CHECK_FAILS("the validation data", original.run(folder.path() / "ended"));
}

TEST_CASE("an unchanged program resumes on another device, with data that is rounded differently") {
  Script script;
  script.prepare = [&](const Layer& net) {  // an earlier fit, which other arithmetic does not repeat
    Trainer(net, script.loss, Adam(), {.device = script.device})
        .fit(script.data, {.epochs = 20, .batch = 8, .progress = false});
  };
  const Script original = script;
  for (const Device& device : all_devices()) {
    const ScratchFolder folder;
    script.device = original.device;
    script.data = original.data;
    script.run(folder.path() / "run", 4);
    script.device = device;
    const Tensor x = script.data.inputs()[0];
    if (device.threads > 1)
      script.data = {generate(x.type(), [&](Index i) { return std::nextafter(static_cast<float>(x.at(i)), 9.F); }),
                     script.data.target()};
    Index steps = 0;
    script.options.after_step = [&](Index, double) { ++steps; };
    script.run(folder.path() / "run");
    script.options.after_step = {};
    CHECK(steps == 7);
  }
}

TEST_CASE("a program goes on with its own trainer after a stop or an error, and in stages") {
  const ScratchFolder folder;
  const Script script;
  const auto values_after = [&](const std::filesystem::path& path, bool interrupted) {
    const Layer net = script.model();
    const Adam adam({.rate = 0.05});
    Trainer trainer(net, script.loss, adam);
    int mishaps = interrupted ? 0 : 2;
    FitOptions options = script.options;
    options.checkpoint = path;
    options.after_step = [&](Index step, double) {
      adam.set_rate(0.05 / static_cast<double>(step + 2));
      if (step == 1) net.layer("1").freeze();
      if (step == 3 && mishaps == 0 && ++mishaps > 0) trainer.stop();
      require(step != 7 || mishaps++ != 1, "a mishap");
    };
    warnings_of([&] {
      if (interrupted) {
        trainer.fit(script.data, options);
        CHECK_FAILS("a mishap", trainer.fit(script.data, options));
      }
      for (const Index epochs : {4, 6}) {
        options.epochs = epochs;
        trainer.fit(script.data, options);
      }
    });
    return values_of(net);
  };
  const std::vector<Tensor> expected = values_after(folder.path() / "unbroken", false);
  CHECK(values_after(folder.path() / "run", true) == expected);
  CHECK(values_after(folder.path() / "run", false) == expected);
}

TEST_CASE("a program may load its first weights only when there is no checkpoint") {
  const ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "run";
  Script script;
  script.prepare = [&](const Layer& net) {
    if (!std::filesystem::exists(path)) net.parameter("0.weight").set(randn({8, 4}, 9));
  };
  const std::vector<Tensor> expected = script.run({});
  script.run(path, 4);
  CHECK(script.run(path) == expected);
}

TEST_CASE("the settings and the draws that a loss has captured resume with the run") {
  const ScratchFolder folder;
  const auto values_after = [](const std::filesystem::path& path, Index stop_after, double first_factor = 1) {
    const Parameter factor(full({}, first_factor), Role::setting);
    const Random random(1);
    Script script{.loss = [&](const Var& y, const Var& labels) {
      return softmax_cross_entropy(y + y.graph().parameter(factor) * random.normal(y.graph(), y.shape()), labels);
    }};
    script.options.after_step = [&](Index, double) { factor.edit<float>()[0] /= 2; };
    return script.run(path, stop_after);
  };
  values_after(folder.path() / "run", 4);
  CHECK_FAILS("a function has captured", values_after(folder.path() / "run", -1, 2));
  CHECK(values_after(folder.path() / "run", -1) == values_after({}, -1));
}

TEST_CASE("a model that uses a layer again in a lambda resumes") {
  const ScratchFolder folder;
  const auto values_after = [](Index epochs, const std::filesystem::path& path) {
    const Layer shared = Linear(2);
    const Sequential net{shared, [=](const Var& x) { return shared(tanh(x)); }};
    Trainer(net, SquaredError(), Adam())
        .fit({randn({8, 2}, 1), ones({8, 2})}, {.epochs = epochs, .checkpoint = path, .progress = false});
    return values_of(net);
  };
  values_after(1, folder.path() / "run");
  CHECK(values_after(2, folder.path() / "run") == values_after(2, {}));
}
