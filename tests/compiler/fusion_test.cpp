// What fuses, and that fusing changes no elementwise result.
#include "support.hpp"

namespace {

using Names = std::vector<std::string>;

CompileOptions without_fusion(const Device& device = {}) { return {.device = device, .rewrites = {.skip = {"fuse"}}}; }

/// One of many chains of views and maps, with concatenations and pads between them.
Var tangle(const Var& x, const Var& y, std::uint64_t seed) {
  Dice dice(seed);
  Vars made{x, y};
  for (int i = 0; i < 14; ++i) {
    const Var a = made[made.size() - 1 - dice.roll(std::min<Index>(3, std::ssize(made)))];
    const Index axis = dice.roll(a.rank());
    const Index size = a.size(axis);
    const Var flipped = slice(a, axis, {.step = -1});
    Dims ends = Dims::filled(a.rank(), 0);
    ends[axis] = dice.roll(3);
    const std::vector<std::function<Var()>> moves{
        [&] { return tanh(a) * flipped; },
        [&] { return where(a > 0.1, a / flipped, exp(a)); },
        [&] { return a - select(reshape(a, {a.size()}), 0, dice.roll(a.size())); },
        [&] {
          return a + slice(a, axis, {size - 1, size});
        },
        [&] { return transpose(a) + 1; },
        [&] { return slice(a, axis, {.step = 2}) * 2; },
        [&] { return reshape(transpose(a), a.shape()) + a; },
        [&] {
          return concatenate({sigmoid(a), flipped, a * a}, axis);
        },
        [&] { return pad(-a, ends, ends, 0.5); },
        [&] { return maximum(a, max(a * 0.5, {axis}, {.keep_axes = true})); },
        [&] { return cast(cast(a, DType::f16), a.dtype()) + cast(cast(a * 3, DType::i64) * 2, a.dtype()); },
    };
    const Var next = moves[dice.roll(std::ssize(moves))]();
    if (next.size() < 200'000) made.push_back(next);
  }
  return made.back();
}

}  // namespace

TEST_CASE("fused views and maps give the same bits, with NaN and infinity too") {
  for (std::uint64_t seed = 0; seed < seed_count(testing_gpu() ? 30 : 150); ++seed) {
    Dice dice(seed);
    const Shape shape{1 + dice.roll(5), 1 + dice.roll(40),
                      dice.pick<Index>({1, 2, 7, 16, 33, seed % 8 == 0 ? 1100 : 64})};
    const Graph graph;
    const Var x = graph.input("x", shape, seed % 3 == 0 ? DType::f64 : DType::f32);
    Tensor values = randn(shape, seed, DType::f64);
    for (const double odd : {0.0, inf, not_a_number, 1e38})
      values.view<double>()[dice.roll(values.size())] = seed % 2 == 0 ? odd : 1;
    const Feed feed{{x, values.to(x.dtype())}};
    const Var y = tangle(x, sin(x), seed);
    const Device device = dice.pick(all_devices());
    INFO("seed ", seed, " on ", describe(device));
    CHECK(near(evaluate_all(y, feed, {.device = device})[0], evaluate_all(y, feed, without_fusion(device))[0], 0));
  }
}

TEST_CASE("a long chain, and one with many operands, is cut into several steps") {
  const Graph graph;
  const Var x = graph.input("x", {3, 700});
  Var chain = x;
  Vars terms;
  for (int i = 0; i < 150; ++i) terms.push_back(chain = sin(chain) + i);
  for (const Var& term : terms) chain = chain + term;
  const Feed feed{{x, randn(x.shape(), 1)}};
  for (const Device& device : all_devices()) {
    CHECK(compile(chain, {.device = device}).ops().size() < 25);
    CHECK(evaluate_all(chain, feed, {.device = device}) == evaluate_all(chain, feed, without_fusion(device)));
  }
}

TEST_CASE("an LSTM's cell is one step in each direction, with its slices and its concatenation") {
  const Graph graph;
  const Var all = graph.input("gates", {4, 32});
  const Var c = graph.input("c", {4, 8});
  const Vars gates = split_evenly(all, 1, 4);
  const Var h = sigmoid(gates[3]) * tanh(sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]));
  CHECK(compile(h, {.wrt = {all, c}, .device = all_devices().back()}).ops().size() == 2);
}

TEST_CASE("a loop rides on a product, a convolution or a norm, and ends in a reduction") {
  const Var x = Graph(Phase::train).input("x", {4, 6, 3});
  const Var w = x.graph().input("w", {3, 3});
  CHECK(compile(sum(tanh(matmul(x, w) + 1), {1})).ops() == Names{"matmul+add+tanh+sum"});
  CHECK(compile(tanh(matmul(x, w) + 1), {.rewrites = {.skip = {"epilogue"}}}).ops() == Names{"matmul", "add+tanh"});
  const auto block = [&](Index kernel) {
    const Var filters = x.graph().constant(randn({3, 3, kernel}, 1));
    return compile(relu(convolution(x, filters, {}, {.padding = kernel / 2, .layout = Layout::channels_last})) + x);
  };
  CHECK(count_ops(block(3), "convolution+relu+add") == 1);
  CHECK(count_ops(block(1), "matmul+relu+add") == 1);
  const Var normalized = relu(BatchNorm()(x));
  CHECK(count_ops(compile(normalized), "batch_norm+relu") == 1);
  CHECK(count_ops(compile(normalized, {.rewrites = {.skip = {"absorb"}}}), "relu") == 1);
}

TEST_CASE("an epilogue sees each element once, however the product is split") {
  const auto function = [](const Var& a, const Var& b) {
    const Var y = tanh(matmul(transpose(a), b) / 16 + 1);
    return y * sum(y, {0}) + sum(y);
  };
  for (const auto& [rows, depth, columns] :
       {std::array<Index, 3>{900, 40, 33}, {5, 300, 700}, {17, 3000, 19}, {1, 1, 1}, {3, 0, 4}}) {
    const std::vector inputs{randn({depth, rows}, 1, DType::f64), randn({depth, columns}, 2, DType::f64)};
    for (const Device& device : all_devices())
      CHECK(near(run(function, inputs, {.device = device}), run(function, inputs, lowered()), 1e-10));
  }
}

TEST_CASE("weights are packed once for all time steps, and for inference in the prologue") {
  for (const Index width : {5, 16, 37, 300}) {
    const Linear layer(width);
    const auto recur = [&](Var h) {
      for (int time = 0; time < 5; ++time) h = tanh(layer(h));
      return h;
    };
    for (const Index batch : {1, 8, 13}) {
      const Var x = Graph().constant(randn({batch, width}, 1, DType::f64));
      const Var y = recur(x.graph().input("x", x.shape(), DType::f64));
      const Feed feed{{x.graph().var(x.id() + 1), evaluate(x)}};
      const std::string plan = compile(y).plan();
      CHECK(count_ops(compile(y), "pack") == 1);
      CHECK(plan.find("pack(") < plan.find("forward:"));
      for (const Device& device : all_devices())
        CHECK(near(evaluate_all(y, feed, {.device = device})[0], evaluate_all(y, feed, lowered())[0], 1e-12));
    }
  }
}

TEST_CASE("a profile names the ops and the lines of a fused step, in one short row") {
  const Var x = Graph().input("x", {4});
  const int line = __LINE__ + 1;
  Var y = exp(x);
  for (int i = 0; i < 15; ++i) y = tanh(y) * x.graph().constant(full({4}, i));
  Program program = compile(y, {.debug = {.profile = true}});
  program.set(x, ones({4}));
  program.fprop();
  REQUIRE(program.profile().size() == 1);
  CHECK(program.profile()[0].op ==
        message("fusion_test.cpp:", line, ": exp+tanh+multiply(f32[4], f32[4], ...), also at ", line + 1));
}

TEST_CASE("threads take their own rows through many steps, unless a step mixes the rows") {
  if (testing_gpu()) return;
  for (const Index batch : {16, 13, 50}) {
    for (const int mixing : {0, 1, 2, 3}) {
      INFO(batch, " ", mixing);
      const auto recur = [&](const Var& x, const Var& w, const Var& bias) {
        Var h = select(x, 1, 0);
        Vars states;
        for (Index time = 1; time < x.size(1); ++time) {
          const Vars gates = split_evenly(linear(h, w / 4, bias), 1, 2);
          h = tanh(gates[0] + select(x, 1, time)) * sigmoid(gates[1]);
          const std::array mixed{h, slice(h, 0, {.step = -1}), h - mean(h, {0}), reshape(transpose(h), h.shape())};
          states.push_back(h = mixed.at(time % 17 == 0 ? mixing : 0));
        }
        return stack(states, mixing % 2);
      };
      const std::vector inputs{randn({batch, 40, 24}, 1, DType::f64), randn({48, 24}, 2, DType::f64),
                               randn({48}, 3, DType::f64)};
      CHECK(near(run(recur, inputs, {.device = {.threads = 3}}), run(recur, inputs, lowered()), 1e-10));
      const Graph graph;
      const Var y = recur(graph.input("x", inputs[0].shape()), graph.input("w", {48, 24}), graph.input("bias", {48}));
      CHECK(compile(y, {.device = {.threads = 3}}).plan().find(" tiles: ") != std::string::npos);
    }
  }
}

TEST_CASE("threads do not write a piece and the zeros under it by rows that differ") {
  for (const Shape& shape : {Shape{65, 256}, Shape{33, 512}, Shape{129, 128}, Shape{97, 160}}) {
    const Tensor w = randn({shape[0] - 1, shape[1] - 1}, 1);
    const Graph graph;
    const Var x = graph.input("x", shape);
    const Var weights = graph.input("w", w.shape());
    const Tensor expected = evaluate(pad(graph.constant(w), {1, 1}, {0, 0}));
    const Var y = sum(weights * slice(slice(x, 0, {1}), 1, {1}));
    for (const int threads : {2, 3, 4}) {
      const CompileOptions options{.device = {.threads = threads}};
      CHECK(near(evaluate_all(gradient(y, x), {{x, ones(shape)}, {weights, w}}, options)[0], expected, 0));
    }
  }
}

TEST_CASE("a cheap value is computed again rather than stored") {
  const Graph graph;
  const Var x = graph.input("x", {256, 16});
  const Var w = graph.input("w", {16, 16});
  const Var y = gradient(square(gradient(tanh(linear(tanh(linear(x, w)), w)), x)), w);
  const CompileOptions storing{.device = {.threads = 1}, .rewrites = {.skip = {"recompute"}}};
  CHECK(compile(y, {.device = storing.device}).live_bytes() < compile(y, storing).live_bytes());
  const Feed feed{{x, randn(x.shape(), 1)}, {w, randn(w.shape(), 2)}};
  CHECK(near(evaluate_all(y, feed, {.device = storing.device})[0], evaluate_all(y, feed, storing)[0], 0));
}

TEST_CASE("a reduction gives the same on any count of threads, and needs no more memory on many") {
  for (const auto& [shape, axes] : std::vector<std::pair<Shape, Axes>>{
           {{70'001, 3}, {1}}, {{3, 70'001}, {0}}, {{300, 7, 100}, {1}}, {{601, 600}, {0}}, {{5, 9000, 7}, {0, 2}}}) {
    const Var x = Graph().input("x", shape);
    const Feed feed{{x, generate(x.type(), [](Index i) { return i * i % 101; })}};
    const Vars outputs{sum(x * 2, axes), max(x, axes)};
    const std::vector<Tensor> expected = evaluate_all(outputs, feed, {.device = {.threads = 1}});
    for (const int threads : {2, 5, 32})
      CHECK(evaluate_all(outputs, feed, {.device = {.threads = threads}}) == expected);
  }
  const auto bytes = [](const Var& y, int threads) {
    return compile(y, {.device = {.threads = threads}}).arena_bytes();
  };
  const Var x = Graph().input("x", {200'000, 4});
  for (const Var& y : {sum(x, {1}), sum(reshape(x, {4, 200'000}), {0}), layer_norm(x, 1)})
    CHECK(bytes(y, 32) == bytes(y, 1));
}

TEST_CASE("a transposing copy of any size") {
  for (const Device& device : all_devices()) {
    for (const Shape& shape : {Shape{2, 8, 8}, Shape{3, 49, 64}, Shape{1, 131, 77}, Shape{2, 9, 300}}) {
      const Var x = Graph().input("x", shape, shape[0] == 2 ? DType::f64 : DType::f32);
      const Tensor numbers = generate(x.type(), [](Index i) { return i; });
      const Tensor expected = generate({x.dtype(), {shape[0], shape[2], shape[1]}}, [&](Index i) {
        const Index within = i % (shape[1] * shape[2]);
        return i - within + within % shape[1] * shape[2] + within / shape[1];
      });
      CHECK(evaluate_all(transpose(x), {{x, numbers}}, {.device = device})[0] == expected);
      CHECK(evaluate_all(abs(transpose(x)), {{x, numbers}}, {.device = device})[0] == expected);
    }
  }
}
