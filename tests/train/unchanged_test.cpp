// Programs that a checkpoint must neither refuse nor disturb, though their functions have state.
#include <random>

#include "support.hpp"

namespace {

Dataset regression(std::uint64_t seed = 1) { return {randn({12, 2}, seed), randn({12, 2}, seed + 100)}; }

FitOptions saved_to(const std::filesystem::path& path, Index epochs) {
  return {.epochs = epochs, .batch = 4, .checkpoint = path, .progress = false};
}

using UserProgram = std::function<std::vector<Tensor>(const std::filesystem::path& path, Index epochs)>;

/// With a checkpoint, resumed, and run again at its end, it gives what it does without one.
void check_undisturbed(const UserProgram& program) {
  const ScratchFolder folder;
  warnings_of([&] {
    CHECK(program(folder.path() / "whole", 3) == program({}, 3));
    CHECK(program(folder.path() / "whole", 3) == program({}, 3));
    program(folder.path() / "resumed", 1);
    CHECK(program(folder.path() / "resumed", 3) == program({}, 3));
  });
}

/// Leaves what release 1.1 would have written.
void drop_fingerprint(const std::filesystem::path& path) {
  TensorFile file = read_safetensors(path);
  std::erase_if(file.tensors, [](const auto& entry) {
    const std::string& name = entry.first;
    return name.starts_with("run.") && name != "run.feed" && name != "run.position" && name != "run.loss_sum" &&
           name != "run.history";
  });
  write_safetensors(path, file);
}

}  // namespace

TEST_CASE("a loss or a metric may read the trainer's average") {
  for (const bool in_loss : {true, false}) {
    check_undisturbed([=](const std::filesystem::path& path, Index epochs) {
      const Layer net = Linear(2);
      const WeightAverage average(net, {.decay = 0.9});
      const Loss taught = [=](const Var& y, const Var& t) { return squared_error(y, t + average(t)); };
      FitOptions options = saved_to(path, epochs);
      options.validation = regression(2);
      Trainer(net, in_loss ? taught : SquaredError(), Adam(), {.metrics = {{"taught", taught}}, .average = average})
          .fit(regression(), options);
      return values_of(average);
    });
  }
}

TEST_CASE("a loss may read a switch that a callback sets") {
  for (const bool restores_it : {false, true}) {
    check_undisturbed([=](const std::filesystem::path& path, Index epochs) {
      const Layer net = Linear(2);
      const Switch late(restores_it && std::filesystem::exists(path));
      const Loss loss = [=](const Var& y, const Var& t) {
        return y.graph().read(late) ? absolute_error(y, t) : squared_error(y, t);
      };
      FitOptions options = saved_to(path, epochs);
      options.after_epoch = [&](const History& history) { late.set(restores_it || history.epochs() >= 2); };
      Trainer(net, loss, Adam()).fit(regression(), options);
      return values_of(net);
    });
  }
}

TEST_CASE("a schedule may read what callbacks write") {
  check_undisturbed([](const std::filesystem::path& path, Index epochs) {
    const Layer net = Linear(2);
    std::vector<double> factors{1, 0.5};
    FitOptions options = saved_to(path, epochs);
    options.after_epoch = [&](const History&) { factors.push_back(0.25); };
    options.schedule = [&](Index step, Index) { return factors.at(step / 3); };
    Trainer(net, SquaredError(), Sgd()).fit(regression(), options);
    return values_of(net);
  });
}

TEST_CASE("a checkpoint makes a new run call no initializer, source, augmentation or schedule more often") {
  const auto values_with = [](const std::filesystem::path& path) {
    std::uint64_t calls = 0;
    const Layer net =
        Linear(2, {.initializer = [&](const Type& type, std::uint64_t) { return randn(type.shape, ++calls); }});
    const BatchSource source{3, [&](const BatchRequest&) { return regression(++calls); }, /*read_ahead=*/0};
    FitOptions options = saved_to(path, 2);
    options.schedule = [&](Index, Index) { return 1 / static_cast<double>(++calls); };
    options.augment = [&](const Dataset& batch, std::uint64_t) {
      return Dataset(randn({12, 2}, ++calls), batch.target());
    };
    options.validation_source = source;
    Trainer(net, SquaredError(), Sgd()).fit(source, options);
    return values_of(net);
  };
  const ScratchFolder folder;
  CHECK(values_with(folder.path() / "run") == values_with({}));
}

TEST_CASE("a fit that resumes asks its source only for the batches that are left") {
  for (const bool is_old : {false, true}) {
    const ScratchFolder folder;
    const auto asked_until = [&](Index last) {
      std::vector<Index> asked;
      const auto make = [&](const BatchRequest& request) { return regression(asked.emplace_back(request.number)); };
      Trainer trainer(Linear(2), SquaredError(), Sgd());
      FitOptions options = saved_to(folder.path() / "run", 1);
      options.after_step = [&](Index step, double) {
        if (step == last) trainer.stop();
      };
      trainer.fit(BatchSource{5, make, /*read_ahead=*/0}, options);
      return asked;
    };
    asked_until(2);
    if (is_old) drop_fingerprint(folder.path() / "run");
    CHECK(asked_until(-1) == std::vector<Index>{3, 4});
  }
}

TEST_CASE("an augmentation and an initializer may have a generator of their own") {
  std::mt19937 generator(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): so that the test repeats
  for (int trial = 0; trial < 10; ++trial) {
    const ScratchFolder folder;
    for (const Index epochs : {1, 1, 2}) {
      FitOptions options = saved_to(folder.path() / "run", epochs);
      options.augment = [&](const Dataset& batch, std::uint64_t) {
        return generator() % 2 == 0 ? batch : Dataset(batch.target(), batch.inputs()[0]);
      };
      const Initializer drawn = [&](const Type& type, std::uint64_t) { return randn(type.shape, generator()); };
      Trainer trainer(Linear(2, {.initializer = drawn}), SquaredError(), Sgd());
      warnings_of([&] { CHECK(trainer.fit(regression(), options).epochs() == epochs); });
    }
  }
}

TEST_CASE("a program in stages may change its loss, and resumes a checkpoint without a fingerprint again and again") {
  const UserProgram staged = [](const std::filesystem::path& path, Index stages) {
    const Layer net = Linear(2);
    const Adam adam;
    for (Index stage = 1; stage <= stages; ++stage) {
      const Loss loss = [=](const Var& y, const Var& t) { return squared_error(y, t * static_cast<double>(stage)); };
      FitOptions options = saved_to(path, stage);
      options.after_epoch = [&](const History&) { adam.set_rate(adam.rate() / 2); };
      warnings_of([&] { Trainer(net, loss, adam).fit(regression(), options); });
    }
    return values_of(net);
  };
  for (const bool is_old : {false, true}) {
    const ScratchFolder folder;
    const std::vector<Tensor> expected = staged(folder.path() / "unbroken", 4);
    staged(folder.path() / "run", 2);
    if (is_old) drop_fingerprint(folder.path() / "run");
    CHECK(staged(folder.path() / "run", 4) == expected);
    CHECK(staged(folder.path() / "run", 4) == expected);
  }
}

TEST_CASE("a program may recompute its statistics between two stages") {
  const ScratchFolder folder;
  const Sequential net{Linear(2), BatchNorm()};
  Trainer trainer(net, SquaredError(), Adam());
  trainer.fit(regression(), saved_to(folder.path() / "run", 1));
  recompute_statistics(net, regression());
  CHECK(trainer.fit(regression(), saved_to(folder.path() / "run", 2)).epochs() == 2);
}
