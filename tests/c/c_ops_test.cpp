// Exported ops against the library's.
#include <iomanip>
#include <numbers>

#include "../compiler/random_graphs.hpp"
#include "../ops/cases.hpp"
#include "harness.hpp"

namespace {

/// Functions, each with one call.
struct Suite {
  /// With `gradients`, those of a weighted sum of the first output follow the outputs.
  void add(const Function& function, const std::vector<Tensor>& inputs, bool with_gradients = true,
           Phase phase = Phase::train) {
    const Graph graph(phase);
    Vars all;
    Vars floats;
    for (const Tensor& input : inputs) {
      all.push_back(graph.input("x", input.shape(), input.dtype()));
      if (is_floating(input.dtype())) floats.push_back(all.back());
    }
    Vars outputs = function(all);
    if (with_gradients && !floats.empty() && is_floating(outputs[0].dtype())) {
      const Var weights = graph.constant(randn(outputs[0].shape(), 7, outputs[0].dtype()));
      std::ranges::copy(gradients(outputs[0], floats, {.output_gradients = {weights}, .unreached = Unreached::zeros}),
                        std::back_inserter(outputs));
    }
    calls.push_back({functions.size(), inputs});
    functions.emplace_back(outputs, CompileOptions{.device = {.threads = 1, .flush_denormals = false}});
  }

  void check(double tolerance, const CCompilers& compilers = c_compilers({"sanitized"}),
             const std::string& flags = "") {
    check_against_library(functions, calls, tolerance, compilers, flags);
  }

  std::vector<Exported> functions;
  std::vector<CCall> calls;
};

/// The compilers that do not optimize, which are cheap enough for every large suite, and then `more`.
CCompilers every_target(const CCompilers& more = {}) {
  CCompilers all{"sanitized", "plain", "cortex-m4", "wasm"};
  all.insert(all.end(), more.begin(), more.end());
  return c_compilers(all);
}

CCompilers every_compiler() { return every_target({"native", "clang", "width32", "neon"}); }

/// Floats of both signs: half are evenly spaced up to `most`, and half have evenly spaced exponents.
Tensor spread(double most, double least_exponent, double most_exponent) {
  constexpr Index count = 1 << 18;
  return generate({DType::f32, {count}}, [&](Index i) {
    const auto share = static_cast<double>(i >> 1) / (count >> 1);
    return (i % 2 == 0 ? 1 : -1) *
           (i % 4 < 2 ? most * share : std::exp2(std::lerp(least_exponent, most_exponent, share)));
  });
}

/// Where the exact result is infinite or NaN, the float must be the same.
Outcome within_ulps(const Tensor& found, const Tensor& x, double (*function)(double), double most) {
  const std::vector<double> inputs = x.to_vector();
  const std::vector<double> outputs = found.to_vector();
  Outcome worst;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double exact = function(inputs[i]);
    if (outputs[i] == exact || (std::isnan(outputs[i]) && std::isnan(exact))) continue;
    const bool finite = std::isfinite(outputs[i]) && std::isfinite(exact);
    const double error =
        finite ? std::ldexp(std::abs(outputs[i] - exact), 23 - std::max(std::ilogb(exact), -126)) : inf;
    if (error <= most) continue;
    most = error;
    worst = {message(std::setprecision(9), error, " ulp at ", inputs[i], ": found ", outputs[i], ", not ", exact)};
  }
  return worst;
}

}  // namespace

TEST_CASE("the op table in C, with its gradients") {
  Suite narrow;
  Suite wide;
  for (const OpCase& op : op_cases()) {
    narrow.add(op.function, op.inputs_as(DType::f32));
    wide.add(op.function, op.inputs_as(DType::f64));
  }
  narrow.check(1e-5, every_compiler());
  wide.check(1e-12, every_target({"width32"}));
}

TEST_CASE("random graphs in C") {
  std::set<std::string> made;
  Suite suite;
  for (std::uint64_t seed = 0; seed < std::max(seed_count(0), 2 * move_names().size()); seed += 2) {
    suite.add(random_graph(seed, &made), random_inputs(seed, {3, 3, 3}, DType::f64), seed % 4 == 0,
              seed % 3 == 0 ? Phase::inference : Phase::train);
  }
  suite.check(1e-9, every_target({"clang"}));
  for (const std::string& name : move_names()) CHECK_MESSAGE(made.contains(name), name);
}

TEST_CASE("products in C, of sizes round the tiles, with fixed operands and not") {
  Suite suite;
  Dice dice(1);
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const std::vector<Index> sizes{1, 1, 2, 3, 5, 8, 10, 17, 32, 37, 64, 70, 128};
    const Index inner = dice.pick(sizes);
    const std::array shapes{Shape{dice.pick(sizes), inner}, Shape{inner, dice.pick(sizes)}};
    const std::array turned{dice.roll(2) == 0, dice.roll(2) == 0};
    const auto value = [&](std::size_t i) {
      return randn(turned.at(i) ? permute(shapes.at(i), {1, 0}) : shapes.at(i), seed + i);
    };
    const std::size_t fixed = seed % 3;
    const auto product = [&](Vars x) {
      if (fixed < 2) x[fixed] = x[0].graph().constant(value(fixed));
      return Vars{matmul(turned[0] ? transpose(x[0]) : x[0], turned[1] ? transpose(x[1]) : x[1])};
    };
    suite.add(product, {value(0), value(1)}, /*with_gradients=*/false);
  }
  suite.check(1e-5, every_compiler());
}

TEST_CASE("convolutions and pooling in C, of any geometry") {
  Suite suite;
  Dice dice(2);
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    const auto groups = dice.pick<Index>({1, 1, 2, 9});
    const Index kernel = 1 + dice.roll(3);
    const ConvolutionOptions options{
        .stride = 1 + dice.roll(2), .padding = dice.roll(kernel), .dilation = 1 + dice.roll(2), .groups = groups};
    Shape images{1 + dice.roll(2), groups * dice.pick<Index>({1, 1, 3, 8})};
    Shape weights{groups * dice.pick<Index>({1, 2, 5, 33}), images[1] / groups};
    for (std::uint64_t axis = 0; axis <= seed % 3; ++axis) {
      images.push_back(5 + dice.roll(3));
      weights.push_back(kernel);
    }
    const auto convolve = [&](const Vars& x) {
      return Vars{convolution(x[0], seed % 2 == 0 ? x[1] : x[0].graph().constant(randn(weights, 3)), {}, options)};
    };
    suite.add(convolve, {randn(images, seed), randn(weights, 3)});

    const PoolOptions window{.stride = options.stride,
                             .padding = options.padding,
                             .round_up = dice.roll(2) == 0,
                             .count_padding = dice.roll(2) == 0};
    const Tensor ties = generate({DType::f32, images}, [&](Index) {
      return dice.pick<double>({-inf, -inf, 0, 1, 1, 2});
    });
    suite.add([&](const Vars& x) { return Vars{(seed % 2 == 0 ? max_pool : average_pool)(x[0], kernel, window)}; },
              {seed % 2 == 0 ? ties : randn(images, seed)});
  }
  suite.check(1e-5, every_target({"width32"}));
}

TEST_CASE("loops in C, of sizes round the vectors, with transposes, masks and reductions") {
  Suite narrow;
  Suite wide;
  Dice dice(3);
  for (std::uint64_t seed = 0; seed < std::max<std::uint64_t>(seed_count(0), 24); ++seed) {
    const std::vector<Index> sizes{1, 2, 3, 5, 8, 13, 16, 19, 40, 70};
    const Shape shape{1 + dice.roll(3), dice.pick(sizes), dice.pick(sizes)};
    const auto axes = dice.pick<Axes>({{0}, {1}, {2}, {0, 1}, {1, 2}, {0, 2}});
    const auto loops = [&](const Vars& x) -> Vars {
      const Var y = where(x[2] | (x[0] > 1), x[0], transpose(x[1]) * 2);
      switch (seed % 4) {
        case 0: return {y, y < x[0], transpose(x[0], {2, 0, 1})};
        case 1: return {sum(y, axes), max(y, axes), sum(y, {2})};
        case 2: return {softmax(cos(y), axes[0]), cumsum(y, axes[0]), top_k(y, 1 + shape[2] / 4).indices};
        default: return {cast(cast(y, DType::f64) / 3, y.dtype()), layer_norm(y)};
      }
    };
    const DType dtype = seed % 3 == 0 ? DType::f64 : DType::f32;
    const Tensor mask = rand_integers(dice.roll(2) == 0 ? Shape{shape[1], 1} : Shape{shape[2]}, 2, seed);
    (dtype == DType::f64 ? wide : narrow)
        .add(loops, {randn(shape, seed, dtype), randn(permute(shape, {0, 2, 1}), 99, dtype), mask.to(DType::boolean)},
             /*with_gradients=*/false);
  }
  narrow.check(1e-5, every_compiler());
  wide.check(1e-12, every_target({"width32"}));
}

TEST_CASE("large steps in C: tiles, long sums, Winograd's method and blocks of queries") {
  Suite suite;
  const auto add = [&](const Layer& net, const Shape& shape, bool with_gradients) {
    suite.add([&](const Vars& x) { return Vars{net(x[0])}; }, {randn(shape, 1)}, with_gradients);
  };
  add(Sequential{Linear(20), Tanh(), Linear(70), LayerNorm(), Linear(3)}, {3001, 9}, false);
  CHECK(CFiles(suite.functions).text().find("tiles */") != std::string::npos);
  add(Sequential{Conv2d(13, {.padding = 1}), ReLU(), Conv2d(18), ReLU(), Conv2d(12, {.padding = {0, 1, 2, 0}})},
      {2, 12, 25, 19}, false);
  add(Sequential{ConvTranspose2d(5, {.kernel = 2, .stride = 2}), ReLU(), Conv2d(5, {.padding = 1, .groups = 5})},
      {1, 3, 30, 33}, true);
  suite.add([](const Vars& x) { return Vars{matmul(transpose(x[0]), x[1]) + 1}; },
            {randn({1013, 7}, 1), randn({1013, 19}, 2)});
  for (const bool causal : {false, true}) {
    const auto attend = [&](const Vars& x) {
      const std::optional<Index> window = causal ? std::optional(50) : std::nullopt;
      return Vars{attention(x[0], x[1], x[1], {.mask = x[2] > 0, .causal = causal, .window = window, .heads = 2}),
                  attention(x[1], x[0], x[0], {.causal = causal, .heads = 2})};
    };
    suite.add(attend, {randn({2, 131, 6}, 1), randn({2, 150, 6}, 2), randn({131, 150}, 3)}, /*with_gradients=*/false);
  }
  const std::string text = CFiles(suite.functions).text();
  for (const std::string step : {"Winograd", "for (int k"}) CHECK_MESSAGE(text.find(step) != std::string::npos, step);
  suite.check(1e-5, every_target({"width32"}));
}

TEST_CASE("a reduction in C over an axis of size 1") {
  Suite suite;
  const auto reductions = [](const Vars& x) {
    return Vars{sum(tanh(x[0] + x[1]), {0}), max(tanh(x[0] * x[1]), {0}), sum(x[0] * transpose(x[0]), {0})};
  };
  for (const Index size : {8, 15, 16}) suite.add(reductions, {randn({1, size, size}, 1), randn({size}, 2)});
  suite.check(1e-5, every_target({"width32"}));
}

TEST_CASE("a huge value or NaN in C spoils no result that does not depend on it") {
  const Tensor centres = generate({DType::f32, {12, 12, 3, 3}}, [](Index i) { return i % 9 == 4 ? 1 : 0; });
  Suite suite;
  for (const double odd : {1e6, -inf, not_a_number}) {
    const auto convolve = [&](const Vars& x) {
      return Vars{relu(convolution(x[0], x[0].graph().constant(odd == 1e6 ? centres : ones(centres.shape()))))};
    };
    suite.add(convolve, {generate({DType::f32, {3, 12, 10, 14}}, [&](Index i) { return i % 14 == 5 ? odd : 0.37; })},
              false);
  }
  const auto attend = [](const Vars& x) { return Vars{attention(x[0], x[0], x[1], {.causal = true})}; };
  suite.add(attend, {zeros({1, 100, 1}), full({1, 100, 1}, 1e37)}, false);
  const auto angle = [](const Vars& x) { return Vars{atan2(slice(x[0], 0, {0, 1}) + 0, -1) + atan2(sum(x[0]), -1)}; };
  suite.add(angle, {tensor({2}, {-0.0, -0.0})}, false);

  const CFiles files(suite.functions);
  CHECK(files.text().find("Winograd") != std::string::npos);
  const std::vector<CResult> expected = run_in_library(suite.functions, suite.calls);
  const std::vector<CResult> found = files.run(suite.calls, "native");
  for (std::size_t i = 0; i < found.size(); ++i)
    CHECK_MESSAGE(near(found[i].outputs[0], expected[i].outputs[0], 1e-5), i);
}

TEST_CASE("infinities, NaN and the ends of i64 in C") {
  const std::vector<double> edges{0, -0.0, 1, -1, 2.5, 88.7, -103, 1e-30, 65520, 1e30, -1e30, inf, -inf, not_a_number};
  constexpr Index most = std::numeric_limits<Index>::max();
  const Tensor integers({7}, std::array<Index, 7>{0, 1, -1, 7, -9, most, -most - 1});
  Suite suite;
  Suite exact;
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto functions = [](const Vars& in) {
      const Var& x = in[0];
      const Var y = reshape(x, {-1, 1});
      const Var fixed = x.graph().constant(tensor({3}, {inf, -inf, not_a_number}, x.dtype()));
      return Vars{tanh(x),
                  sigmoid(x),
                  relu(x),
                  sign(x),
                  is_finite(x),
                  maximum(x, y),
                  minimum(x, y),
                  x < y,
                  y + fixed,
                  cast(x, DType::i64),
                  cast(x, DType::boolean),
                  cast(cast(x, DType::f16), DType::f32),
                  cast(x, DType::bf16),
                  max(x),
                  argmax(x, {0}),
                  log(exp(x)),
                  top_k(x, 3).indices,
                  max_pool(reshape(x, {1, 1, -1}), 2)};
    };
    suite.add(functions, {tensor({std::ssize(edges)}, edges, dtype)}, /*with_gradients=*/false);
  }
  const auto on_integers = [](const Vars& in) {
    const Var& x = in[0];
    const Var y = reshape(x, {-1, 1});
    return Vars{x + y,
                x - y,
                x * y,
                x / where(equal(y, 0), 1, y),
                -x,
                abs(x),
                maximum(x, y),
                equal(x, x),
                sum(x),
                cumsum(x, 0),
                x.graph().constant(Tensor({1}, {-most - 1})) * x};
  };
  exact.add(on_integers, {integers});
  exact.check(0, every_compiler());

  // Each element by itself, since a huge one would hide the others' errors.
  const CFiles files(suite.functions);
  const std::vector<CResult> expected = run_in_library(suite.functions, suite.calls);
  for (const std::string& compiler : every_compiler()) {
    const std::vector<CResult> found = files.run(suite.calls, compiler);
    for (std::size_t i = 0; i < found.size(); ++i) {
      for (std::size_t k = 0; k < found[i].outputs.size(); ++k)
        CHECK_MESSAGE(near(found[i].outputs[k], expected[i].outputs[k], 1e-6), "call ", i, ", output ", k, " under ",
                      compiler);
    }
  }
}

TEST_CASE("halves and empty tensors in C") {
  Suite halves;
  Suite empty;
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Sequential net{Conv1d(3), ReLU(), MaxPool1d(2), Dropout(0.5), Linear(4)};
    halves.add(
        [&](const Vars& x) {
          return Vars{softmax(pad(net(x[0]), {0, 1, 0}, {0, 0, 1}))};
        },
        {randn({2, 2, 9}, 1, dtype)});
  }
  halves.check(0x1p-7);
  const auto functions = [](const Vars& x) {
    return Vars{matmul(x[0], transpose(x[0])) + sum(x[0]),
                concatenate({x[0], x[1]}, 1),
                pad(x[0], {0, 1}, {0, 1}, 5),
                tanh(x[0]),
                gather(x[1], 0, x[2]),
                segment_sum(transpose(x[0]), x[2], 2)};
  };
  empty.add(functions, {zeros({3, 0}), randn({3, 2}, 1), zeros({0}, DType::i64)});
  empty.check(0, c_compilers());
}

TEST_CASE("elementary functions in C are within 3 ulp") {
  struct Sweep {
    std::string name;
    Var (*op)(const Operand&);
    double (*exact)(double);
    Tensor x;
  };
  const Tensor x = spread(87, -40, 4);
  const Tensor angles = spread(1e6, -149, std::log2(1e6));
  // Next to the multiples of pi/2 up to 1e6, the reduction of an angle cancels the most bits.
  const Tensor quarters = generate({DType::f32, {636620}}, [](Index i) { return i * std::numbers::pi / 2; });
  const std::vector<Sweep> sweeps{{"tanh", tanh, std::tanh, x},
                                  {"exp", exp, std::exp, x},
                                  {"sigmoid", sigmoid, [](double a) { return 1 / (1 + std::exp(-a)); }, x},
                                  {"erf", erf, std::erf, spread(5, -149, 128)},
                                  {"log", log, std::log, spread(4, -149, 128)},
                                  {"log1p", log1p, std::log1p, spread(2, -149, 128)},
                                  {"expm1", expm1, std::expm1, spread(88.7, -149, 6)},
                                  {"sin", sin, std::sin, angles},
                                  {"cos", cos, std::cos, angles},
                                  {"sin", sin, std::sin, quarters},
                                  {"cos", cos, std::cos, quarters}};
  Suite suite;
  for (const Sweep& sweep : sweeps)
    suite.add([&](const Vars& in) { return Vars{sweep.op(in[0])}; }, {sweep.x}, /*with_gradients=*/false);
  const CFiles files(suite.functions);
  // Not on the Cortex-M4, where newlib's sinf and cosf are thousands of ulp off near the zeros of large angles.
  for (const std::string& compiler :
       c_compilers({"native", "sanitized", "clang", "width32", "plain", "wasm", "neon"})) {
    const std::vector<CResult> found = files.run(suite.calls, compiler);
    for (std::size_t i = 0; i < sweeps.size(); ++i)
      CHECK_MESSAGE(within_ulps(found[i].outputs[0], sweeps[i].x, sweeps[i].exact, 3), sweeps[i].name, " under ",
                    compiler);
  }
  for (const std::string& compiler : c_compilers({"native", "clang"})) {
    const Tensor loose = files.run({suite.calls[0]}, compiler, "-ffast-math")[0].outputs[0];
    const auto ratio = [&](Index i) { return x.at(i) == 0 ? 1 : loose.at(i) / std::tanh(x.at(i)); };
    CHECK_MESSAGE(near(generate(x.type(), ratio), ones(x.shape()), 1e-6), compiler);
  }
}

TEST_CASE("exported C does not trap where the plain formulas would not") {
  Suite suite;
  const Tensor x = tensor({12}, {0, 44.5, -44.5, 89, -89, 200, -200, 1e30, -1e30, 3e38, -3e38, -inf});
  const auto saturating = [](const Vars& in) {
    const Var finite = slice(in[0], 0, {0, -1});
    return Vars{tanh(in[0]) + sigmoid(in[0]) + exp(-abs(in[0])), softplus(finite), silu(finite), elu(finite)};
  };
  suite.add(saturating, {x});
  suite.add(
      [](const Vars& in) {
        return Vars{tanh(in[0]), sigmoid(in[0]), exp(in[0])};
      },
      {tensor({2}, {inf, not_a_number})},
      /*with_gradients=*/false);
  suite.add([](const Vars& in) { return Vars{softmax(in[0])}; }, {tensor({4}, {1, -1e9, -inf, 1000})});
  const std::string traps = "-ftrapping-math -DTRAPS='(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW)'";
  suite.check(1e-6, c_compilers({"native", "clang"}), traps);
}

TEST_CASE("bad data is found in C where the result is empty too") {
  const std::vector<Function> functions{
      [](const Vars& x) { return Vars{gather(x[0], 0, x[1])}; },
      [](const Vars& x) { return Vars{sum(tanh(gather(x[0], 0, x[1])))}; },
      [](const Vars& x) {
        return Vars{concatenate({gather(x[0], 0, x[1]), x[0].graph().constant(ones({1, 2}))}, 1)};
      },
      [](const Vars& x) {
        return Vars{segment_sum(slice(x[0], 0, {0, 1}), x[1], 3)};
      },
      [](const Vars& x) {
        return Vars{slice(one_hot(x[1], 3), 1, {0, 0})};
      }};
  Suite suite;
  for (const Function& function : functions) {
    for (const Index index : {2, 3}) suite.add(function, {zeros({3, 0}), Tensor({1}, {index})});
  }
  const std::vector<CResult> results = check_against_library(suite.functions, suite.calls, 0, c_compilers());
  for (std::size_t i = 0; i < results.size(); ++i) CHECK(results[i].status == static_cast<int>(i % 2));
}
