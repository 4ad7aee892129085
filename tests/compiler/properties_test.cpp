// Seeded property tests on random graphs and random lifetimes.
#include <cotan/compiler/arena.hpp>
#include <map>

#include "random_graphs.hpp"

namespace {

constexpr GraphSize small{3, 3, 3};
constexpr GraphSize large{7, 19, 18};  // which starts threads

/// Fewer would not reach every path.
std::uint64_t at_least(std::uint64_t seeds) { return std::max(seed_count(seeds), seeds); }

Phase phase_for(std::uint64_t seed) { return seed % 3 == 0 ? Phase::inference : Phase::train; }

void check_all_moves_were_made(const std::set<std::string>& made) {
  for (const std::string& name : move_names()) CHECK_MESSAGE(made.contains(name), name);
}

/// Relative to the largest element, since a long sum cancels.
Outcome near_in_scale(const Results& found, const Results& expected, double tolerance) {
  for (std::size_t i = 0; i <= expected.gradients.size(); ++i) {
    const Tensor& exact = i == 0 ? expected.y : expected.gradients[i - 1];
    double scale = 1;
    for (const double value : exact.to_vector()) scale = std::max(scale, std::abs(value));
    if (const Outcome outcome = near(i == 0 ? found.y : found.gradients.at(i - 1), exact, tolerance * scale); !outcome)
      return {message("result ", i, ": ", outcome)};
  }
  return {};
}

/// A function's output, and with `gradients` those too. Some rules apply only without them.
Vars outputs_of(const Function& function, const std::vector<Tensor>& inputs, Phase phase, bool with_gradients) {
  const Graph graph(phase);
  Vars vars;
  for (const Tensor& input : inputs) vars.push_back(graph.input("x", input.shape(), input.dtype()));
  Vars roots = function(vars);
  if (with_gradients) std::ranges::copy(gradients(sin(roots[0]), vars), std::back_inserter(roots));
  return roots;
}

}  // namespace

TEST_CASE("gradients of random graphs match finite differences") {
  if (testing_gpu()) return;
  std::set<std::string> made;
  for (std::uint64_t seed = 0; seed < at_least(110); ++seed) {
    const DType dtype = seed % 2 == 0 ? DType::f64 : DType::f32;
    const GradientReport report =
        check_gradients(random_graph(seed, &made), random_inputs(seed, small, dtype),
                        {.seed = seed, .second_order = seed % 5 == 0, .phase = phase_for(seed), .max_entries = 10});
    CHECK_MESSAGE(report, "seed ", seed, ": ", report);
  }
  check_all_moves_were_made(made);
}

TEST_CASE("no rule, on or off, changes a result, and nor does buffer reuse") {
  std::map<std::string, Index> fired{
      {"merge", 0},        {"layout", 0},          {"broadcast", 0},        {"transposed product", 0},
      {"merge sweeps", 0}, {"fold batch norm", 0}, {"pool before relu", 0}, {"pool before bias", 0}};
  for (const char* rule : {"fuse", "absorb", "recompute"}) fired[rule] = 0;
  if (!testing_gpu()) fired["epilogue"] = fired["pack"] = 0;
  std::set<std::string> made;
  for (std::uint64_t seed = 0; seed < at_least(220); ++seed) {
    INFO("seed ", seed);
    const std::vector<Tensor> inputs = random_inputs(seed, small, DType::f64);
    const Vars roots = outputs_of(random_graph(seed, &made), inputs, phase_for(seed), seed % 2 == 0);
    Feed feed;
    for (const Tensor& input : inputs) feed.emplace_back(roots[0].graph().var(static_cast<Id>(feed.size())), input);
    const auto results = [&](CompileOptions options) {
      options.device.cuda = testing_gpu() && options.rewrites.rules.empty();
      const std::vector<Tensor> all = evaluate_all(roots, feed, options);
      return Results{all[0], {all.begin() + 1, all.end()}};
    };
    const auto listing = [&](const RewriteOptions& options) {
      return compile(roots, {.device = {.cuda = testing_gpu()}, .rewrites = options}).plan();
    };
    const Results usual = results({});
    CHECK(near(usual, results({.reuse_buffers = false}), 0));
    CHECK(near(usual, results({.rewrites = {.built_in = false}}), 1e-11));
    CHECK(near(usual, results(lowered()), 1e-11));

    const std::string with_all = listing({});
    RewriteOptions some;
    Dice dice(seed);
    for (auto& [rule, count] : fired) {
      if (dice.roll(2) == 0) some.skip.push_back(rule);
      if (listing({.skip = {rule}}) == with_all) continue;
      ++count;
      CHECK_MESSAGE(near(usual, results({.rewrites = {.skip = {rule}}}), 1e-11), "without ", rule);
    }
    CHECK(near(usual, results({.rewrites = some}), 1e-11));
  }
  check_all_moves_were_made(made);
  for (const auto& entry : fired) CHECK_MESSAGE(entry.second > 0, entry.first);
}

TEST_CASE("large random graphs give one thread's f64 result on any device, and the same bits again") {
  if (testing_gpu()) return;
  const std::vector<Isa> isas = available_isas();
  Index by_threads = 0;
  std::set<std::string> made;
  for (std::uint64_t seed = 0; seed < at_least(110); ++seed) {
    Dice dice(seed);
    const bool f32 = seed % 2 == 1;
    const Device device{.threads = 2 + static_cast<int>(dice.roll(4)), .isa = dice.pick(isas)};
    INFO("seed ", seed, " on ", describe(device));
    const Function function = random_graph(seed, &made, /*kinks=*/!f32);
    const auto results = [&](DType dtype, const Device& on) {
      return run_function(function, random_inputs(seed, large, dtype), {.device = on}, {}, phase_for(seed));
    };
    const DType dtype = f32 ? DType::f32 : DType::f64;
    const Results exact = results(DType::f64, {.threads = 1, .isa = device.isa});
    const Results found = results(dtype, device);
    CHECK(near_in_scale(found, exact, f32 ? 1e-4 : 1e-11));
    CHECK(near(found, results(dtype, device), 0));
    const Results unfused = run_function(function, random_inputs(seed, large, dtype),
                                         {.device = device, .rewrites = {.skip = {"fuse"}}}, {}, phase_for(seed));
    CHECK(near_in_scale(found, unfused, f32 ? 1e-4 : 1e-11));

    // Another order of summing shows in the last bits.
    if (!f32) by_threads += near(found, exact, 0) ? 0 : 1;
  }
  check_all_moves_were_made(made);
  CHECK(by_threads >= 5);
}

TEST_CASE("live buffers never overlap, and dead ones are reused") {
  for (std::uint64_t seed = 0; seed < seed_count(100); ++seed) {
    Dice dice(seed);
    std::vector<detail_::Lifetime> buffers(200);
    Index total = 0;
    for (detail_::Lifetime& buffer : buffers) {
      buffer.bytes = dice.roll(dice.roll(2) == 0 ? 1000 : 1'000'000);
      buffer.first = dice.roll(300);
      buffer.last = buffer.first + dice.roll(20);
      total += buffer.bytes;
    }
    const detail_::ArenaLayout plan = detail_::lay_out_arena(buffers);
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
