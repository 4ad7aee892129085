// Seeded property tests on random graphs and random lifetimes.
#include <cotan/engine/detail/plan.hpp>

#include "support.hpp"

namespace {

const Shape cube{3, 3, 3, 3};

/// Every value is a cube or broadcasts to one, so any two can meet.
Var random_op(Dice& dice, const Var& a, const Var& b, const Var& weight) {
  const Var whole = broadcast_to(a, cube);
  const Layout layout = dice.roll(3) == 0 ? Layout::channels_last : Layout::channels_first;
  const Index axis = dice.roll(4);
  Axes order = all_axes(4);
  std::swap(order[axis], order[dice.roll(4)]);
  switch (dice.roll(17)) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return tanh(a) * b;
    case 3: return a / (1 + square(b));
    case 4: return relu(a + 0.1);
    case 5: return sigmoid(a);
    case 6: return log(1 + exp(tanh(a)));
    case 7: return mean(whole, {axis}, {.keep_axes = true});
    case 8: return transpose(whole, order);
    case 9: return reshape(transpose(reshape(whole, {9, 9})), cube);
    case 10: return matmul(whole, transpose(broadcast_to(b, cube))) / 3;
    case 11: return convolution(whole, weight, {}, {.padding = 1, .layout = layout}) / 4;
    case 12: return max_pool(whole, 3, {.stride = 1, .padding = 1, .layout = layout});
    case 13: return average_pool(whole, 3, {.layout = layout});
    case 14: return batch_norm(whole, {.axes = NormAxes::all_but(axis), .epsilon = 0.1}).y;
    case 15: return batch_renorm(whole, 2, 1, {.axes = NormAxes::only({axis}), .epsilon = 0.1}).y;
    default: return dropout(a, 0.3, Random(axis)) + stop_gradient(b);
  }
}

Function random_graph(std::uint64_t seed) {
  return [seed](const Vars& inputs) {
    Dice dice(seed);
    Vars values = inputs;
    for (Index left = 3 + dice.roll(14); left > 0; --left) {
      const Var& recent = values[values.size() - 1 - dice.roll(2)];
      const Var& any = values[dice.roll(std::ssize(values))];
      values.push_back(random_op(dice, recent, any, inputs[0]));
    }
    return Vars{values.back() + values[dice.roll(std::ssize(values))] + inputs[0] * inputs[1] * inputs[2]};
  };
}

std::vector<Tensor> random_inputs(std::uint64_t seed) {
  return {randn(cube, 3 * seed, DType::f64), randn({3, 1, 3}, 3 * seed + 1, DType::f64),
          randn(cube, 3 * seed + 2, DType::f64)};
}

}  // namespace

TEST_CASE("gradients of random graphs match finite differences") {
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    const GradientReport report = check_gradients(random_graph(seed), random_inputs(seed),
                                                  {.seed = seed, .second_order = seed % 4 == 0, .max_entries = 10});
    CHECK_MESSAGE(report, "seed ", seed, ": ", report);
  }
}

TEST_CASE("rewrites and buffer reuse change no result") {
  for (std::uint64_t seed = 0; seed < 3 * seed_count(100); ++seed) {
    INFO("seed ", seed);
    const auto results = [&](const CompileOptions& options) {
      return run_function(random_graph(seed), random_inputs(seed), options);
    };
    const Results usual = results({});
    CHECK(near(usual, results({.reuse_buffers = false}), 0));
    CHECK(near(usual, results({.rewrites = {.built_in = false}}), 1e-11));
    CHECK(near(usual, results(lowered()), 1e-11));
  }
}

TEST_CASE("live buffers never overlap, and dead ones are reused") {
  for (std::uint64_t seed = 0; seed < seed_count(100); ++seed) {
    Dice dice(seed);
    std::vector<detail::Lifetime> buffers(200);
    Index total = 0;
    for (detail::Lifetime& buffer : buffers) {
      buffer.bytes = dice.roll(dice.roll(2) == 0 ? 1000 : 1'000'000);
      buffer.first = dice.roll(300);
      buffer.last = buffer.first + dice.roll(20);
      total += buffer.bytes;
    }
    const detail::Plan plan = detail::plan_arena(buffers);
    Index faults = 0;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      faults += plan.offsets[i] % 64 != 0 || plan.offsets[i] + buffers[i].bytes > plan.bytes ? 1 : 0;
      for (std::size_t j = 0; j < i; ++j) {
        const bool together = buffers[i].first <= buffers[j].last && buffers[j].first <= buffers[i].last;
        const Index start = std::max(plan.offsets[i], plan.offsets[j]);
        faults += together && start < std::min(plan.offsets[i] + buffers[i].bytes, plan.offsets[j] + buffers[j].bytes)
                      ? 1
                      : 0;
      }
    }
    CHECK_MESSAGE(faults == 0, "seed ", seed);
    CHECK(plan.bytes < total / 3);
  }
}
