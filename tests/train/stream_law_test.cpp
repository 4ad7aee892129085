// A stream gives what the whole sequence gives, however it is cut into blocks, or it is refused.
#include "causal_models.hpp"
#include "sequences.hpp"

namespace {

/// Whether `action` ran. Only a model that is not causal may be refused, with the user's line.
bool ran_or_refused(const RandomStream& made, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    const std::string text = error.what();
    CHECK_MESSAGE((!made.is_causal && text.find("cannot run in a stream") != std::string::npos), text);
    CHECK_MESSAGE(text.find(".cpp:") != std::string::npos, text);
    return false;
  }
}

}  // namespace

TEST_CASE("random models stream in a predictor, in blocks of random sizes") {
  Index refused = 0;
  for (std::uint64_t seed = 0; seed < seed_count(150); ++seed) {
    const RandomStream made = random_stream(seed);
    INFO("seed ", seed, ": ", made.description);
    Dice dice(seed);
    const Tensor x = randn({1 + dice.roll(2), 21 * made.stride, 4}, seed);
    const Tensor whole = Predictor(made.model)(x);
    std::vector<Index> sizes{(1 + dice.roll(7)) * made.stride};
    while (sizes.size() < 5) sizes.push_back(dice.roll(8) * made.stride);
    Predictor predictor(made.model, {.device = all_devices().back(), .stream = true});
    const bool ran = ran_or_refused(made, [&] {
      CHECK(near(in_blocks(predictor, x, sizes), whole, 1e-4));
      predictor.reset_stream();
      std::ranges::reverse(sizes);
      CHECK(near(in_blocks(predictor, x, sizes), whole, 1e-4));
    });
    refused += ran ? 0 : 1;
  }
  CHECK(refused > 0);
}

TEST_CASE("random models stream in a trainer, whose first chunk has the whole sequence's gradient") {
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    const RandomStream made = random_stream(1'000'000 + seed);
    INFO("seed ", seed, ": ", made.description);
    const Sequential model{Linear(4), made.model};
    const Index steps = (1 + Dice(seed).roll(6)) * made.stride;
    const Tensor x = randn({2, 3 * steps, 4}, seed);
    const Tensor whole = Predictor(model)(x);
    const Tensor target = randn(whole.shape(), seed + 1);
    const auto chunk = [&](Index i) {
      const Index outputs = whole.size(1) / 3;
      return Dataset(part_of(x, 1, {i * steps, (i + 1) * steps}), part_of(target, 1, {i * outputs, (i + 1) * outputs}));
    };
    const TrainerOptions streaming{.unreached = Unreached::zeros, .stream = true};  // a delay may outlast a chunk
    ran_or_refused(made, [&] {
      Trainer still(model, SquaredError(), Sgd({.rate = 0}), streaming);
      const double sum = still.step(chunk(0)) + still.step(chunk(1)) + still.step(chunk(2));
      CHECK(sum / 3 == doctest::Approx(Trainer(model, SquaredError(), Sgd()).evaluate({x, target}).loss).epsilon(1e-4));

      const std::array<Layer, 2> copies{model.clone(), model.clone()};
      Trainer(copies[0], SquaredError(), Sgd({.rate = 0.1}), streaming).step(chunk(0));
      Trainer(copies[1], SquaredError(), Sgd({.rate = 0.1}), {.unreached = Unreached::zeros}).step(chunk(0));
      for (const Parameter& weight : copies[0].parameters())
        CHECK(near(weight.value(), copies[1].parameter(weight.name()).value(), 1e-4));
    });
  }
}
