// A fit on a GPU queues its steps, and must end as if it had waited for each. With `after_step`, it does wait.
#include <iomanip>

#include "support.hpp"

namespace {

/// All that a fit leaves behind.
struct Aftermath {
  std::string error;
  std::vector<std::vector<double>> history;
  std::vector<Tensor> values;
  std::string checkpoint;
  std::vector<Tensor> values_after_next_fit;  // which show how many epochs the trainer has counted

  bool operator==(const Aftermath&) const = default;
};

/// What happens to batch number 0 to 7 of the second epoch.
using Mishap = std::function<Dataset(Index number, const Dataset& batch, const Trainer& trainer)>;

Dataset noise_batch(Index samples, std::uint64_t seed) {
  return {randn({samples, 3}, seed), rand_integers({samples}, 3, seed)};
}

Dataset not_finite(const Dataset& batch) { return {full(batch.inputs()[0].shape(), inf), batch.target()}; }

Aftermath aftermath_of(const Mishap& mishap, FitOptions options, bool averaged) {
  const ScratchFile file;
  std::filesystem::remove(file.path());
  const Layer net = Sequential{Linear(4), BatchNorm(), Dropout(0.2), Linear(3)};
  const WeightAverage average(net, {.decay = 0.5, .device = {.cuda = true}});
  Trainer trainer(net, SoftmaxCrossEntropy(), Adam(),
                  {.device = {.cuda = true}, .average = averaged ? std::optional(average) : std::nullopt});
  const auto make = [&](const BatchRequest& request) {
    const Dataset batch = noise_batch(request.number == 5 ? 3 : 5, request.seed);  // one needs another program
    return request.epoch == 1 ? mishap(request.number, batch, trainer) : batch;
  };
  options.epochs = 2;
  options.schedule = cosine_decay();
  options.checkpoint = file.path();
  options.progress = false;
  Aftermath left;
  try {
    left.history = trainer.fit(BatchSource{8, make, /*read_ahead=*/0}, options).rows;
  } catch (const Error& error) {
    left.error = error.what();
  }
  left.values = values_of(averaged ? Layer(average) : net);
  left.checkpoint = file.contents();
  trainer.fit(noise_batch(10, 1), {.batch = 5, .progress = false});
  left.values_after_next_fit = values_of(net);
  return left;
}

void check_as_if_waiting(const std::string& error, const Mishap& mishap, FitOptions options = {},
                         bool averaged = false) {
  const Aftermath queued = aftermath_of(mishap, options, averaged);
  options.after_step = [](Index, double) {};
  CHECK(queued == aftermath_of(mishap, options, averaged));
  CHECK_MESSAGE((error.empty() ? queued.error.empty() : queued.error.find(error) != std::string::npos), queued.error);
}

}  // namespace

TEST_CASE("queued steps give the same history and checkpoint, also when they are stopped or their source fails") {
  for (const Index when : {2, 6, 8}) {
    INFO("at batch ", when);
    check_as_if_waiting("", [&](Index number, const Dataset& batch, const Trainer& trainer) {
      if (number == when) trainer.stop();
      return batch;
    });
  }
  check_as_if_waiting("no data", [](Index number, const Dataset& batch, const Trainer&) {
    require(number != 3, "no data");
    return batch;
  });
}

TEST_CASE("nothing that is queued after a bad step changes anything") {
  for (Index bad = 0; bad < 8; ++bad) {
    INFO("at batch ", bad);
    const auto mishap = [&](Index number, const Dataset& batch, const Trainer&) {
      return number == bad ? not_finite(batch) : batch;
    };
    check_as_if_waiting("not finite", mishap);
    check_as_if_waiting("not finite", mishap, {}, /*averaged=*/true);
  }
}

TEST_CASE("a bad step's error comes before a stop or an error of the next batch") {
  for (const bool stops : {false, true}) {
    check_as_if_waiting("not finite", [&](Index number, const Dataset& batch, const Trainer& trainer) {
      if (stops && number == 2) trainer.stop();
      require(number != 3, "no data");
      return number == 2 ? not_finite(batch) : batch;
    });
  }
  const auto refuse = [](const Dataset& batch, std::uint64_t) {
    require(batch.size() != 2, "cannot augment");
    return batch;
  };
  const auto bad_then_refused = [](Index number, const Dataset& batch, const Trainer&) {
    if (number == 3) return batch.select({0, 1});
    return number == 2 ? not_finite(batch) : batch;
  };
  check_as_if_waiting("not finite", bad_then_refused, {.augment = refuse});
}

TEST_CASE("a batch weighs in the history as it did before it was augmented") {
  const auto shorten = [](const Dataset& batch, std::uint64_t) { return batch.select({0, 1}); };
  check_as_if_waiting("", [](Index, const Dataset& batch, const Trainer&) { return batch; }, {.augment = shorten});
}

TEST_CASE("the progress shows the loss of queued steps") {
  const Dataset data = noise_batch(20, 1);
  Trainer trainer(Linear(3), SoftmaxCrossEntropy(), Adam(), {.device = {.cuda = true}});
  History history;
  const std::string shown = warnings_of([&] { history = trainer.fit(data, {.batch = 4}); });
  CHECK(shown.find(message("5/5  loss ", std::setprecision(4), history["loss"][0])) != std::string::npos);
}
