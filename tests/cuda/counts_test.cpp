// What the simulator can count and a real GPU cannot.
#include <cotan/engine/launch.cuh>
#include <cotan/run/cuda/channels.cuh>

#include "simulator/simulator.hpp"
#include "support.hpp"

using simulator::state;

namespace {

using Counts = std::vector<double>;

/// What one more step adds to an epoch, once the trainer is warm: our own launches, calls of cuBLAS and cuDNN, replays,
/// copies and waits. `samples(count)` makes the data.
Counts counts_of_step(const Layer& model, const std::function<Dataset(Index)>& samples, bool capture) {
  const auto so_far = [] {
    return std::array{state.launches, state.products + state.convolutions, state.replays, state.copies, state.waits};
  };
  Trainer trainer(model, SoftmaxCrossEntropy(), Adam(), {.device = {.cuda = true, .capture = capture}});
  const auto epoch = [&](Index steps) {
    trainer.fit(samples(4 * steps), {.batch = 4, .progress = false});
    return so_far();
  };
  epoch(3);
  const auto start = epoch(3);
  const auto middle = epoch(3);
  const auto end = epoch(3 + 4);
  Counts counts(start.size());
  for (std::size_t i = 0; i < counts.size(); ++i)
    counts[i] = static_cast<double>((end[i] - middle[i]) - (middle[i] - start[i])) / 4;
  return counts;
}

void check_step(const Layer& model, const std::function<Dataset(Index)>& samples, double launches, double calls) {
  const Counts launched = counts_of_step(model, samples, /*capture=*/false);
  const Counts replayed = counts_of_step(model, samples, /*capture=*/true);
  INFO(Tensor({5}, launched), " and replayed ", Tensor({5}, replayed));
  CHECK(launched == Counts{launches, calls, 0, 2, 0});
  CHECK(replayed == Counts{0, 0, 1, 2, 0});
}

}  // namespace

TEST_CASE("the launches and waits of a step of a fit") {
  const auto labelled = [](const Shape& sample) {
    return [sample](Index count) { return Dataset(randn(prepended(count, sample), 1), rand_integers({count}, 10, 2)); };
  };
  const auto text = [](Index count) {
    return Dataset(rand_integers({count, 16}, 10, 1), rand_integers({count, 16}, 10, 2));
  };
  SUBCASE("MLP") { check_step(Sequential{Linear(8), ReLU(), Linear(8), ReLU(), Linear(10)}, labelled({6}), 34, 8); }
  SUBCASE("CNN") { check_step(make_cnn(), labelled({1, 4, 4}), 99, 11); }
  SUBCASE("GRU") { check_step(Sequential{Embedding(10, 8), GRU(8), Linear(10)}, text, 115, 38); }
  SUBCASE("transformer") {
    const Layer block = TransformerEncoderLayer(2, 16, {.causal = true});
    check_step(Sequential{Embedding(10, 8), LearnedPositions(16), TransformerStack(block, 2), Linear(10)}, text, 271,
               51);
  }
}

TEST_CASE("after two steps a training step is one replay with no wait, whatever the rate") {
  const Sequential net{Conv2d(2), SpatialBatchNorm(), ReLU(), Flatten(), Dropout(0.5), Linear(3)};
  const Graph graph(Phase::train);
  const Var x = graph.input("x", {4, 1, 5, 5});
  const Var loss = softmax_cross_entropy(net(x), graph.constant(rand_integers({4}, 3, 1)));
  const Adam adam;
  Program program = adam.minimize(loss, net.parameters(), {.device = {.cuda = true}});
  const auto step = [&](int number) {
    program.set(x, randn(x.shape(), number));
    adam.set_rate(1e-3 / number);
    program.fprop();
  };
  for (const int number : {1, 2}) step(number);
  const simulator::State before = state;
  for (const int number : {3, 4, 5}) step(number);
  CHECK(state.replays - before.replays >= 3);
  CHECK(state.launches == before.launches);
  CHECK(state.captures == before.captures);
  CHECK(state.waits == before.waits);
  CHECK(state.free_bytes == before.free_bytes);
}

TEST_CASE("adding rows by index takes one more launch for 16 times the indices") {
  const auto launches = [](Index count) {
    const Graph graph;
    const Var sums = segment_sum(graph.constant(ones({count})), graph.constant(rand_integers({count}, 100, 1)), 100);
    const Index before = state.launches;
    evaluate_all(sums, {}, {.device = {.cuda = true}});
    return state.launches - before;
  };
  CHECK(launches(16) == 4);  // to clear, to check, to sort and to add
  CHECK(launches(17) == 5);
  CHECK(launches(65'536) == 7);
}

TEST_CASE("dividing by a reciprocal is exact") {
  constexpr Index largest = std::numeric_limits<Index>::max();
  std::vector<Index> numbers{largest - 1, largest};
  for (int bits = 1; bits < 63; ++bits) {
    const Index power = Index{1} << bits;
    numbers.insert(numbers.end(), {power - 1, power, power + 1, power + Stream(1).below(power, bits)});
  }
  Index wrong = 0;
  for (const Index size : numbers) {
    const cuda::Divisor divisor(size);
    for (const Index number : numbers) {
      const Index multiple = number / size * size;
      for (const Index i : {number, multiple, std::max<Index>(multiple - 1, 0)})
        wrong += i / divisor != i / size || i % divisor != i % size ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("indices hold past 2^32 elements") {
  const Shape shape{70'001, 3, 40'000};
  const Index size = element_count(shape);
  const Index threads = Index{detail_::blocks_for(size)} * detail_::block_threads;
  std::vector<Index> visited;
  const Index owner = (size - 1) % threads;
  detail_::run_thread({}, owner / detail_::block_threads, owner % detail_::block_threads, size,
                      [&](Index i) { visited.push_back(i); });
  CHECK(std::ssize(visited) == (size - 1) / threads + 1);
  CHECK(visited.back() == size - 1);

  const cuda::Channels channels(shape, {1, 3, 1});
  CHECK(channels.elements == size / 3);
  CHECK(channels.of_element(size - 1) == 2);
  CHECK(channels.of_element(size - 40'001) == 1);
  CHECK(channels.start(2) + channels.offset(channels.elements - 1) == size - 1);
}
