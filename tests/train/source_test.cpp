#include <atomic>
#include <thread>

#include "support.hpp"

namespace {

Dataset drawn_batch(const BatchRequest& request) {
  const Index samples = 4 + request.number % 3;
  return {randn({samples, 3}, request.seed), rand_integers({samples}, 2, request.seed + 1)};
}

/// Throws once `calls` have been made, unless that is negative.
BatchSource failing_after(Index calls, Index batches, Index read_ahead = 2) {
  const auto make = [=](const BatchRequest& request) mutable {
    if (calls-- == 0) throw std::out_of_range("the disk is gone");
    return drawn_batch(request);
  };
  return {batches, make, read_ahead};
}

struct SourceRun {
  std::vector<Tensor> values;
  std::vector<std::vector<double>> history;

  bool operator==(const SourceRun&) const = default;
};

SourceRun fit_on(const BatchSource& training, const BatchSource& validation,
                 const std::filesystem::path& checkpoint = {}, Index* steps = nullptr) {
  const Layer net = Sequential{Linear(4), BatchNorm(), Dropout(0.2), Linear(2)};
  const History history =
      Trainer(net, SoftmaxCrossEntropy(), Adam({.rate = 0.01}))
          .fit(training, {.epochs = 3,
                          .schedule = cosine_decay(),
                          .after_step = [=](Index, double) { return steps != nullptr ? ++*steps : 0; },
                          .checkpoint = checkpoint,
                          .progress = false,
                          .validation_source = validation});
  return {values_of(net), history.rows};
}

}  // namespace

TEST_CASE("a source of a data set's batches trains and evaluates as the data set does") {
  const Dataset data(randn({21, 3}, 1), rand_integers({21}, 2, 2));
  const auto batch_of = [&](const BatchRequest& request) {
    return data.select(make_batches(21, 8, {.seed = request.epoch_seed})[request.number]);
  };
  const Layer first = Linear(2);
  const Layer second = Linear(2);
  const Loss loss = SoftmaxCrossEntropy({.class_weights = {1, 4}});
  Trainer(first, loss, Adam()).fit(data, {.epochs = 3, .batch = 8, .progress = false});
  Trainer trainer(second, loss, Adam());
  trainer.fit(BatchSource{3, batch_of}, {.epochs = 3, .progress = false});
  CHECK(values_of(first) == values_of(second));
  CHECK(trainer.evaluate(BatchSource{3, batch_of}).loss == doctest::Approx(trainer.evaluate(data).loss).epsilon(1e-6));
  CHECK(trainer.evaluate(BatchSource{3, batch_of}).accuracy == doctest::Approx(trainer.evaluate(data).accuracy));
}

TEST_CASE("a source is read in order on another thread, and never further ahead than it says") {
  std::atomic<Index> made = 0;
  std::vector<Index> numbers;
  const auto make = [&, caller = std::this_thread::get_id()](const BatchRequest& request) {
    numbers.push_back(std::this_thread::get_id() == caller ? -1 : request.epoch * 10 + request.number);
    ++made;
    return drawn_batch(request);
  };
  Trainer trainer(Linear(2), SoftmaxCrossEntropy(), Sgd());
  const auto wait_for_reader = [&](Index step, double) {
    const Index allowed = std::min(step + 3, (step / 5 + 1) * 5);
    while (made < allowed) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    CHECK(made == allowed);
    if (step == 5) trainer.stop();
  };
  trainer.fit(BatchSource{5, make}, {.epochs = 2, .after_step = wait_for_reader, .progress = false});
  CHECK(numbers == std::vector<Index>{0, 1, 2, 3, 4, 10, 11, 12});
}

TEST_CASE("whenever a source throws, no step is lost or taken twice") {
  const SourceRun unbroken = fit_on(failing_after(-1, 4), failing_after(-1, 2));
  CHECK(fit_on(failing_after(-1, 4, 0), failing_after(-1, 2, 0)) == unbroken);
  for (Index calls = 0; calls < 18; ++calls) {
    INFO(calls);
    const ScratchFolder folder;
    const auto file = folder.path() / "run";
    Index steps = 0;
    const bool in_training = calls < 12;
    CHECK_THROWS_AS(fit_on(failing_after(in_training ? calls : -1, 4), failing_after(calls - 12, 2), file, &steps),
                    std::out_of_range);
    CHECK(steps == (in_training ? calls : (calls - 10) / 2 * 4));
    CHECK(warnings_of([&] {
            CHECK(fit_on(failing_after(-1, 4), failing_after(-1, 2), file, &steps) == unbroken);
          }).empty());
    CHECK(steps == 12);
  }
}

TEST_CASE("a source that makes no sense is refused") {
  Trainer trainer(Linear(2), SoftmaxCrossEntropy(), Sgd());
  CHECK_FAILS("at least one batch", trainer.fit(BatchSource{0, drawn_batch}));
  CHECK_FAILS("no function", trainer.evaluate(BatchSource{1}));
  CHECK_FAILS("batch 0 of the source has no samples",
              trainer.fit(BatchSource{1, [](const BatchRequest&) {
                                        return Dataset(zeros({0, 3}), zeros({0}));
                                      }}));
  const ScratchFolder folder;
  fit_on(failing_after(-1, 4), failing_after(-1, 2), folder.path() / "run");
  CHECK_FAILS("other settings", fit_on(failing_after(-1, 5), failing_after(-1, 2), folder.path() / "run"));
}
