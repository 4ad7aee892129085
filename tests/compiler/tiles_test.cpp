// What is tiled, and that tiling changes nothing but the order of sums.
#include <map>

#include "support.hpp"

namespace {

CompileOptions untiled(const Device& device) { return {.device = device, .rewrites = {.skip = {"tile"}}}; }

Index count_chains(const std::string& plan) {
  Index count = 0;
  for (std::size_t at = plan.find(" tiles: "); at != std::string::npos; at = plan.find(" tiles: ", at + 1)) ++count;
  return count;
}

/// Each keeps the shape [batch, 8, 16, 16]. `earlier` is some value from before.
using Stage = Var (*)(const Var& x, const Var& earlier, const Var& w);

Var rows_of(const Var& x) { return reshape(x, {x.size() / 8, 8}); }
Var matrix_of(const Var& w) { return select(select(w, 3, 0), 2, 1); }

const std::map<std::string, Stage> tiled_stages{
    {"convolution", [](const Var& x, const Var&, const Var& w) { return convolution(x, w, {}, {.padding = 1}); }},
    {"depthwise",
     [](const Var& x, const Var&, const Var& w) {
       return convolution(x, slice(w, 1, {0, 1}), {}, {.padding = 1, .groups = 8});
     }},
    {"down and up",
     [](const Var& x, const Var&, const Var& w) {
       const ConvolutionOptions options{.stride = 2, .padding = 1};
       return transposed_convolution(tanh(convolution(x, w, {}, options)), w, {}, options, 1);
     }},
    {"product",
     [](const Var& x, const Var&, const Var& w) { return reshape(linear(rows_of(x), matrix_of(w), {}), x.shape()); }},
    {"batched product", [](const Var& x, const Var& earlier, const Var&) { return matmul(x, transpose(earlier)) / 8; }},
    {"batch norm", [](const Var& x, const Var&, const Var&) { return silu(SpatialBatchNorm()(x)); }},
    {"layer norm", [](const Var& x, const Var&, const Var&) { return layer_norm(x, 1); }},
    {"group norm", [](const Var& x, const Var&, const Var&) { return group_norm(x, 2); }},
    {"pooling",
     [](const Var& x, const Var&, const Var&) {
       return max_pool(x, 3, {.stride = 1, .padding = 1}) + pad(average_pool(x, 2), {0, 0, 4, 4}, {0, 0, 4, 4});
     }},
    {"softmax", [](const Var& x, const Var&, const Var&) { return 8 * softmax(x, -1) - softmax(x, 0); }},
    {"skip", [](const Var& x, const Var& earlier, const Var&) { return tanh(x + earlier); }},
    {"gate",
     [](const Var& x, const Var&, const Var&) {
       const Vars halves = split_evenly(x, 1, 2);
       return concatenate({tanh(halves[0]) * sigmoid(halves[1]), halves[0]}, 1);
     }},
    {"within a sample",
     [](const Var& x, const Var&, const Var&) {
       return transpose(x) - mean(x, {1, 2}, {.keep_axes = true}) + max(x, {3}, {.keep_axes = true});
     }},
    {"across samples",
     [](const Var& x, const Var&, const Var&) {
       return slice(x, 0, {.step = -1}) - mean(x, {0}) + max(x, {0}) / 4 + select(x, 0, 1);
     }},
    {"turned batch",
     [](const Var& x, const Var&, const Var&) {
       return transpose(tanh(cumsum(transpose(x, {1, 0, 2, 3}), 0)), {1, 0, 2, 3});
     }},
};

struct AtMost {
  float limit;

  static Types setup(const Types& inputs) { return inputs; }
  void fprop(const Forward<float>& call) const {
    require(std::ranges::max(call.x()) <= limit, "a value is too large");
    std::ranges::copy(call.x(), call.y().begin());
  }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  bool operator==(const AtMost&) const = default;
};

double largest_in(const Tensor& tensor) {
  double largest = 1;
  for (const double value : tensor.to_vector()) largest = std::max(largest, std::abs(value));
  return largest;
}

}  // namespace

TEST_CASE("random chains give the untiled result") {
  std::map<std::string, Index> tiled;
  for (std::uint64_t seed = 0; seed < std::max<std::uint64_t>(seed_count(40), 40); ++seed) {
    Dice dice(seed);
    const Graph graph(Phase::train);
    const Var x = graph.input("x", {dice.pick<Index>({32, 37, 48}), 8, 16, 16}, DType::f64);
    const Var w = graph.input("w", {8, 8, 3, 3}, DType::f64);
    Vars made{x};
    std::vector<std::string> names;
    for (int i = 0; i < 6; ++i) {
      const auto& [name, stage] = *std::next(tiled_stages.begin(), dice.roll(std::ssize(tiled_stages)));
      made.push_back(stage(made.back(), dice.pick(made), w));
      names.push_back(name);
    }
    const Vars outputs{made.back(), dice.pick(made)};
    const Device device{.threads = 1 + static_cast<int>(dice.roll(4))};
    INFO("seed ", seed);
    const auto results = [&](CompileOptions options) {
      options.wrt = {x, w};
      options.unreached = Unreached::zeros;
      options.commit = false;
      Program program = compile(outputs, options);
      program.set(x, randn(x.shape(), 1, DType::f64));
      program.set(w, generate(w.type(), [](Index i) { return std::sin(static_cast<double>(i * i)) / 8; }));
      program.fprop();
      for (const Var& y : outputs) program.set_output_gradient(y, randn(y.shape(), 2, DType::f64));
      program.bprop();
      for (const std::string& name : names) tiled[name] += count_chains(program.plan());
      return std::vector{program.value(outputs[0]), program.value(outputs[1]), program.gradient(x),
                         program.gradient(w)};
    };
    const std::vector<Tensor> expected = results(untiled(device));
    const std::vector<Tensor> found = results({.device = device});
    for (std::size_t i = 0; i < found.size(); ++i)
      CHECK_MESSAGE(near(found[i], expected[i], 1e-11 * largest_in(expected[i])), "result ", i);
    CHECK(results({.device = device, .reuse_buffers = false}) == found);
  }
  for (const auto& entry : tiled_stages) CHECK_MESSAGE(tiled[entry.first] > 0, entry.first);
}

TEST_CASE("a block of convolution, norm and activation stores one tensor, and trains as it does untiled") {
  const auto block = [] { return Sequential{Conv2d(16, {.padding = 1, .bias = false}), SpatialBatchNorm(), SiLU()}; };
  const Tensor images = randn({64, 16, 16, 16}, 1);
  const auto train = [&](const Layer& net, const CompileOptions& options) {
    const Graph graph(Phase::train);
    const Var x = graph.input("x", images.shape());
    const Var loss = mean(square(net(x) - 1));
    Program program = Sgd({.rate = 0.1}).minimize(loss, net.parameters(), options);
    program.set(x, images);
    for (int step = 0; step < 3; ++step) program.fprop();
    return program.live_bytes() / images.type().bytes();
  };
  const Sequential net{block(), block(), block(), block(), block(), block()};
  net(Graph().input("x", images.shape()));
  const Layer twin = net.clone();
  CHECK(train(net, {.device = {.threads = 2}}) <= 10);
  CHECK(train(twin, untiled({.threads = 2})) >= 18);
  const std::vector<Tensor> found = values_of(net);
  const std::vector<Tensor> expected = values_of(twin);
  for (std::size_t i = 0; i < found.size(); ++i) CHECK(near(found[i], expected[i], 1e-5));
}

TEST_CASE("sums and moments over tiles keep their precision") {
  const Graph graph;
  const Var x = graph.input("x", {1 << 15, 16});
  const Var identity = graph.constant(generate({DType::f32, {16, 16}}, [](Index i) { return i % 17 == 0 ? 1 : 0; }));
  const Var y = matmul(matmul(x, identity), identity);
  const Vars outputs{sum(y, {0}), variance(y, {0})};
  const CompileOptions options{.device = {.threads = 2}};
  REQUIRE(count_chains(compile(outputs, options).plan()) == 1);
  // The halves of column 0 cancel but for a few ones. Column 1 is constant, and column 2 is far from zero.
  const auto element = [&](Index i) {
    const double odd = i / 16 % 2 == 0 ? 1 : 0;
    return std::array{i / 16 < 6 ? 1 : (i / 16 < x.size(0) / 2 + 3 ? 0x1p30 : -0x1p30), 0.1, 1e7 + odd, 0.0}.at(
        std::min<Index>(i % 16, 3));
  };
  const std::vector<Tensor> found = evaluate_all(outputs, {{x, generate(x.type(), element)}}, options);
  CHECK(found[0].to_vector()[0] == 6);
  CHECK(found[1].to_vector()[1] == 0);
  CHECK(found[1].to_vector()[2] == 0.25);
}

TEST_CASE("ops with effects keep their order round a chain") {
  const Graph graph;
  const Var x = graph.input("x", {1 << 14, 16});
  const Var w = graph.constant(randn({16, 16}, 1));
  const Var z = graph.input("z", {});
  const Var hidden = matmul(x, w);
  std::ostringstream out;
  const Var first = print(sum(hidden), "first", {.stream = &out});
  const Var second = print(z, "second", {.stream = &out});
  Program program = compile({first, second, matmul(hidden, w)}, {.device = {.threads = 2}});
  REQUIRE(count_chains(program.plan()) == 1);
  program.set(x, zeros(x.shape()));
  program.set(z, zeros({}));
  program.fprop();
  CHECK(out.str().starts_with("first"));
}

TEST_CASE("one long sample is tiled with overlap, and a user's op sees none of the values that are dropped") {
  const Graph graph;
  const Var x = graph.input("x", {1, 1 << 18, 8});
  const Var taps = graph.constant(generate({DType::f32, {8, 1, 3}}, [](Index i) { return i % 3 == 1 ? 3 : -1; }));
  const ConvolutionOptions same{.padding = 1, .groups = 8, .layout = Layout::channels_last};
  const auto filter = [&](const Var& v) { return convolution(v, taps, {}, same); };
  const CompileOptions options{.device = {.threads = 2}};
  CHECK(count_chains(compile(filter(filter(x)), options).plan()) == 3);  // the first tile, the last, and the others

  // The signal falls to 0 at its ends, and so the filter gives at most 3. At the end of a tile it would give 4.
  const Tensor signal = generate(x.type(), [&](Index i) { return std::min<Index>({2, i / 8, x.size(1) - 1 - i / 8}); });
  const Var y = filter(apply(AtMost{3}, filter(x)));
  CHECK(evaluate_all(y, {{x, signal}}, options) == evaluate_all(y, {{x, signal}}, untiled(options.device)));
}

TEST_CASE("a user's rule never sees a tile") {
  const Var x = Graph().input("x", {64, 8, 16, 16});
  const Rewrite spy{"spy", [](const Match& match) -> std::optional<Vars> {
                      if (match.op->name() == "convolution") CHECK(match.inputs[0].size(0) == 64);
                      return std::nullopt;
                    }};
  const Var y = Sequential{Conv2d(8), ReLU(), Conv2d(8)}(x);
  CHECK(count_chains(compile(y, {.device = {.threads = 2}, .rewrites = {.rules = {spy}}}).plan()) == 1);
}

TEST_CASE("tiling stores nothing that a fused loop would not") {
  const Graph graph;
  const Var w = graph.input("w", {64, 64});
  const Var h = matmul(matmul(graph.input("x", {4096, 64}), w), w);
  const Var y = max(abs(reshape(h, {4096, 1, 64}) - graph.input("centres", {1, 1024, 64})), {0});
  CHECK(compile(y, {.device = {.threads = 2}}).arena_bytes() < 16 << 20);
}

TEST_CASE("one small picture is not tiled for the sake of the weights of its dense layer") {
  const Var x = Graph(Phase::inference).input("x", {1, 32, 14, 14});
  const Var y = Sequential{Conv2d(64, {.padding = 1}), MaxPool2d(2), Flatten(), Linear(128)}(x);
  CHECK(count_chains(compile(y, {.device = {.threads = 1}}).plan()) == 0);
}

TEST_CASE("a small chain that is nearly all one product is not tiled, since threads share that anyway") {
  const Var x = Graph(Phase::inference).input("x", {12}, DType::f64);
  const Var y = Sequential{Linear(64), Tanh(), Linear(64), Tanh(), Linear(12)}(x);
  CHECK(count_chains(compile(hessian(y, x), {.device = {.threads = 2}}).plan()) == 0);
}

TEST_CASE("a long unrolled recurrence is tiled, and packs its filters once") {
  const Graph graph;
  const Var w = graph.constant(randn({8, 8, 3, 3}, 1));
  Vars states{graph.input("h", {16, 8, 16, 16})};
  for (int time = 0; time < 400; ++time)
    states.push_back(tanh(convolution(states.back(), w, {}, {.padding = 1}) + graph.input("x", states[0].shape())));
  const std::string plan = compile(states, {.device = {.threads = 2}}).plan();
  CHECK(count_chains(plan) > 0);
  CHECK(plan.find("= pack(") == plan.rfind("= pack("));
}
