// Inputs on which ops are easily wrong, and inputs that they must refuse.
#include "support.hpp"

using V = const Var&;

TEST_CASE("cross-entropy of extreme logits") {
  const auto loss = [](V logits, V labels) { return softmax_cross_entropy(logits, labels); };
  for (const CompileOptions& options : {CompileOptions(), lowered()}) {
    const Results masked = run(loss, {tensor({1, 3}, {-inf, 0, 0}), Tensor({1}, {1})}, options, ones({}));
    CHECK(near(masked.y, {0.693147}));
    CHECK(near(masked.gradients[0], {0, -0.5, 0.5}));
    const Results huge = run(loss, {tensor({1, 2}, {1000, 0}), Tensor({1}, {1})}, options, ones({}));
    CHECK(near(huge.y, {1000}));
    CHECK(near(huge.gradients[0], {1, -1}));
    CHECK_FAILS("label 3 of sample 1 is outside the 3 classes",
                run(loss, {zeros({2, 3}), Tensor({2}, {0, 3})}, options));
    CHECK_FAILS("label -1", run(loss, {zeros({2, 3}), Tensor({2}, {-1, 0})}, options));
  }
  const Results confident = run(loss, {tensor({1, 2}, {30, 0}), Tensor({1}, {0})}, {}, ones({}));
  CHECK(confident.y.item() / std::exp(-30) == doctest::Approx(1));
  CHECK(confident.gradients[0].at(0) / std::exp(-30) == doctest::Approx(-1));
  CHECK(std::isnan(run(loss, {tensor({1, 2}, {0, not_a_number}), Tensor({1}, {0})}).y.item()));
}

TEST_CASE("max pooling gives a tie to the first, and keeps NaN, on every kernel") {
  for (const Device& device : all_devices()) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const auto pooled = [&](const std::vector<double>& values) {
        return run([](V x) { return max_pool(x, 2); }, {tensor({1, 1, 2, 2}, values, dtype)}, {.device = device},
                   ones({}));
      };
      CHECK(near(pooled({7, 7, 7, 7}).gradients[0], {1, 0, 0, 0}));
      CHECK(near(pooled({-inf, -inf, -inf, -inf}).gradients[0], {1, 0, 0, 0}));
      CHECK(near(pooled({1, not_a_number, 9, 2}).y, {not_a_number}));
    }
  }
}

TEST_CASE("ties share the gradient of a maximum") {
  CHECK(near(run([](V x) { return max(x); }, {tensor({3}, {2, 1, 2})}, {}, ones({})).gradients[0], {0.5, 0, 0.5}));
  CHECK(
      near(run([](V x) { return maximum(x, 1); }, {tensor({3}, {0, 1, 2})}, {}, ones({3})).gradients[0], {0, 0.5, 1}));
}

TEST_CASE("a long f32 sum loses nothing, and an f16 mean does not overflow") {
  const Graph graph;
  CHECK(near(evaluate(mean(graph.constant(full({20'000'000}, 0.1)))), {0.1}, 1e-8));
  CHECK(near(evaluate(mean(graph.constant(full({1000}, 1000, DType::f16)))), {1000}));
}

TEST_CASE("empty tensors") {
  const Var none = Graph().constant(zeros({0, 3}));
  CHECK(near(evaluate(sum(none, {0})), {0, 0, 0}));
  CHECK(near(evaluate(mean(none)), {not_a_number}));
  CHECK(evaluate(exp(transpose(none))).shape() == Shape{3, 0});
  CHECK_FAILS("no elements", max(none));
}

TEST_CASE("integers and casts") {
  const Graph graph;
  const Index big = Index{1} << 60;
  CHECK(evaluate(-graph.constant(Tensor({2}, {big, Index{3}})) * 2 + 1) == Tensor({2}, {1 - 2 * big, Index{-5}}));
  CHECK(evaluate(cast(graph.constant(tensor({4}, {-1.7, 1e30, -inf, not_a_number})), DType::i64)) ==
        Tensor({4}, {Index{-1}, std::numeric_limits<Index>::max(), std::numeric_limits<Index>::min(), Index{0}}));
  CHECK(near(evaluate(one_hot(graph.constant(Tensor({2}, {1, 0})), 3)), {0, 1, 0, 1, 0, 0}));
  CHECK_FAILS("0.5 is not a value of i64", graph.constant(Tensor({1}, {1})) * 0.5);
}

TEST_CASE("dropout") {
  const Random random(7);
  const auto drop = [&](V x) { return dropout(x, 0.25, random); };
  const Results first = run(drop, {ones({40000})}, {}, ones({40000}));
  const std::vector<double> kept = first.y.to_vector();
  CHECK(static_cast<double>(std::ranges::count(kept, 0)) / 40000 == doctest::Approx(0.25).epsilon(0.01));
  CHECK(std::ranges::max(kept) == doctest::Approx(1 / 0.75));
  CHECK(first.gradients[0] == first.y);

  SUBCASE("another program continues the sequence") { CHECK(run(drop, {ones({40000})}).y != first.y); }
  SUBCASE("draws depend on neither the dtype, the shape nor the threads") {
    const Results again = run([](V x) { return dropout(x, 0.25, Random(7)); }, {ones({200, 200}, DType::f64)},
                              {.device = {.threads = 3}});
    CHECK(near(again.y, kept));
  }
  SUBCASE("nor on the layout that the program picks") {
    const auto between_pools = [](V x) { return max_pool(dropout(max_pool(x, 1), 0.25, Random(7)), 1); };
    CHECK(near(run(between_pools, {ones({10, 10, 20, 20})}).y, kept));
  }
  SUBCASE("two uses in one graph never merge") {
    CHECK(run([&](V x) { return sum(square(drop(x) - drop(x))); }, {ones({100})}).y.item() > 0);
  }
  SUBCASE("inference leaves the data alone") {
    const Var x = Graph(Phase::inference).input("x", {3});
    CHECK(drop(x).is(x));
  }
}

TEST_CASE("uniform and normal draws") {
  const Graph graph;
  const Random random(1);
  const Var u = random.uniform(graph, {100000});
  const Var n = random.normal(graph, {100000}, DType::f64);
  CHECK(near(evaluate(mean(u)), {0.5}, 0.005));
  CHECK(near(evaluate(mean(square(u))), {1.0 / 3}, 0.005));
  CHECK(near(evaluate(mean(n)), {0}, 0.015));
  CHECK(near(evaluate(mean(square(square(n)))), {3}, 0.05));
  CHECK(evaluate(max(random.uniform(graph, {100000}, DType::bf16))).item() < 1);
}

TEST_CASE("bad operands are refused with their cause, and add nothing") {
  const Graph graph;
  const Var x = graph.input("x", {32, 784});
  const Var w = graph.input("w", {128, 10});
  const Var wide = graph.input("wide", {32, 784}, DType::f64);
  const Var labels = graph.input("labels", {32}, DType::i64);
  const Var column = graph.input("column", {32, 1});
  const Var flat = graph.input("flat", {32});
  const Var image = graph.input("image", {1, 2, 4, 4});
  const Var kernel = graph.input("kernel", {3, 2, 5, 5});
  const Id nodes = graph.node_count();

  CHECK_FAILS("matmul(f32[32,784], f32[128,10]): inner sizes 784 and 128 differ", matmul(x, w));
  CHECK_FAILS(message("edge_cases_test.cpp:", __LINE__, ": matmul("), matmul(x, w));
  CHECK_FAILS(message("edge_cases_test.cpp:", __LINE__, ": add(f32[32,784]"), x + w);
  CHECK_FAILS("dtypes f32 and f64 differ", x * wide);
  CHECK_FAILS("needs floating-point values, not i64", exp(labels));
  CHECK_FAILS("mean(f32[32,784]): axis 2 is outside rank 2", mean(x, {2}));
  CHECK_FAILS("axis 1 is given twice", sum(x, {1, -1}));
  CHECK_FAILS("axis -3 is outside rank 2", transpose(x, {0, -3}));
  CHECK_FAILS("must name each of the 2 axes", transpose(x, {0}));
  CHECK_FAILS("25088 elements do not fit the shape [5,-1]", reshape(x, {5, -1}));
  CHECK_FAILS("negative size", reshape(x, {-32, -784}));
  CHECK_FAILS("cannot broadcast to [784]", broadcast_to(x, {784}));
  CHECK_FAILS("cannot sum to", sum_to(x, {2, 32, 784}));
  CHECK_FAILS("the mask must be bool", where(x, x, x));
  CHECK_FAILS("labels must be i64, not f32", softmax_cross_entropy(x, flat));
  CHECK_FAILS("the labels must have the shape [128]", softmax_cross_entropy(w, labels));
  CHECK_FAILS("a loss never broadcasts", squared_error(column, flat));
  CHECK_FAILS("the stride must be at least 1, not 0", convolution(image, kernel, {}, {.stride = 0, .padding = 1}));
  CHECK_FAILS("the kernel spans 5 pixels, but the input has 4", convolution(image, kernel));
  CHECK_FAILS("the kernel spans 5 pixels, but the input has 4", max_pool(image, 5));
  CHECK_FAILS("do not fall into 2 groups", convolution(image, kernel, {}, {.groups = 2}));
  CHECK_FAILS("the weight is for 2 input channels, but the images have 4",
              convolution(image, kernel, {}, {.layout = Layout::channels_last}));
  CHECK_FAILS("the bias must be f32[3], not f32[32]", convolution(image, kernel, flat, {.padding = 1}));
  CHECK_FAILS("does not fit 2 spatial axes", max_pool(image, {2, 2, 2}));
  CHECK_FAILS("could fill a whole window", max_pool(image, 2, {.padding = 2}));
  CHECK_FAILS("spatial axes", max_pool(x, 2));
  for (const double rate : {-0.1, 1.0, not_a_number})
    CHECK_FAILS("the rate must be in [0, 1)", dropout(x, rate, Random(1)));
  CHECK_FAILS("a Var of another graph", x + Graph().input("x", {32, 784}));
  CHECK_FAILS("this Var is empty", x + Var());
  CHECK(graph.node_count() == nodes);
}

TEST_CASE("pow at the edges, and activations on huge inputs") {
  const auto power = [](const Var& a, const Var& b) { return pow(a, b); };
  for (const Device& device : all_devices()) {
    const CompileOptions options{.device = device};
    CHECK(near(run(power, {tensor({5}, {0, 0, -2, -2, 1}), tensor({5}, {0, -1, 3, 0.5, inf})}, options).y,
               {1, inf, -8, not_a_number, 1}));
    const Results at_zero = run(power, {zeros({2}), tensor({2}, {0, 2})}, options, ones({2}));
    CHECK(near(at_zero.gradients[0], {0, 0}));
    CHECK(near(at_zero.gradients[1], {0, 0}));
    for (const Layer& layer : std::vector<Layer>{Softplus(), SiLU(), GELU(), GELU(Gelu::tanh), ELU(0), LeakyReLU(0)}) {
      const Results found = run(layer, {tensor({2}, {-1e30, 1e30})}, options, ones({2}));
      CHECK(near(found.y, {0, 1e30}));
      CHECK(near(found.gradients[0], {0, 1}));
      CHECK(std::isnan(run(layer, {full({}, not_a_number)}, options).y.item()));
    }
    const Tensor far = tensor({4}, {1e4, -3e7, 1e20, 1e-20}, DType::f64);
    CHECK(near(run([](const Var& x) { return sin(x); }, {far}, options).y,
               {std::sin(1e4), std::sin(-3e7), std::sin(1e20), 0}, 1e-14));
    CHECK(near(run([](const Var& x) { return erf(x) + expm1(-abs(x)); }, {tensor({3}, {-inf, inf, 1e30})}, options).y,
               {-2, 0, 0}));
  }
}

TEST_CASE("losses and reductions of extreme values") {
  const Graph graph;
  const auto row = [&](const std::vector<double>& values) {
    return graph.constant(tensor({std::ssize(values)}, values));
  };
  CHECK(
      near(evaluate(sigmoid_cross_entropy(row({1000, -1000, inf}), row({0, 0, 1}), {Reduction::none})), {1000, 0, 0}));
  CHECK(near(evaluate(softmax_cross_entropy(row({-inf, 0, 0}), row({0, 1, 0}))), {0.693147}));
  CHECK(near(evaluate(logsumexp(row({1000, 1000, -inf}))), {1000.693147}));
  CHECK(near(evaluate(logsumexp(row({-inf}))), {-inf}));
  CHECK(near(evaluate(softmax(row({1000, -inf}))), {1, 0}));
  CHECK(near(evaluate(variance(row({10000, 10001, 10002, 10003}))), {1.25}));
  CHECK(evaluate(argmax(row({1, 7, 7}), {0})).item() == 1);
  CHECK(evaluate(argmin(row({1, 0, not_a_number}), {0})).item() == 2);
  const Var tall = graph.input("a", {3, 1});
  CHECK_FAILS("never broadcasts", absolute_error(tall, row({1, 2, 3})));
  CHECK_FAILS("never broadcasts", huber_loss(tall, row({1, 2, 3})));
  CHECK_FAILS("never broadcasts", sigmoid_cross_entropy(tall, row({1, 2, 3})));
  CHECK_FAILS("never broadcasts", gaussian_kl(tall, row({1, 2, 3})));
}

TEST_CASE("inverse sines at the ends of their range, and beyond") {
  using std::numbers::pi;
  const Tensor x = tensor({4}, {-1, 1, 1 - 0x1p-24, 1.5});
  const Results found = run([](const Var& v) { return acos(v); }, {x}, {}, ones({4}));
  CHECK(near(found.y, {pi, 0, std::acos(x(2)), not_a_number}));
  CHECK(near(found.gradients[0], {-inf, -inf, -1 / std::sqrt(1 - x(2) * x(2)), not_a_number}));
  const Results masked = run([](const Var& v) { return where(abs(v) < 0.5, asin(v), 0); }, {x}, {}, ones({4}));
  CHECK(near(masked.gradients[0], {0, 0, 0, 0}));
  CHECK(near(run([](const Var& v) { return atan(v); }, {tensor({2}, {-inf, 1e30})}, {}, ones({2})),
             {tensor({2}, {-pi / 2, pi / 2}), {zeros({2})}}, 1e-6));
}
