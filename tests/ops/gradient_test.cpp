#include <pthread.h>

#include "support.hpp"

namespace {

using V = const Var&;

struct NoBprop {
  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(Forward<float> call) { std::ranges::copy(call.x(), call.y().begin()); }
};

struct KernelBprop : NoBprop {
  static void bprop(Backward<float> call) { std::ranges::copy(call.dy(), call.dx().begin()); }
};

struct Returns : NoBprop {
  Vars (*gradients)(const Adjoint&);
  Vars bprop(const Adjoint& g) const { return gradients(g); }
};

/// Has neither a kernel nor a gradient of its own.
struct Product {
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Vars lower(const Vars& inputs) { return {inputs[0] * inputs[1]}; }
};

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, 256 << 10) == 0);
  pthread_t thread{};
  const auto start = [](void* function) -> void* {
    return (*static_cast<std::function<void()>*>(function))(), nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

}  // namespace

TEST_CASE("gradients add up over fan-out") {
  const Var x = Graph().constant(1, DType::f64);
  Var h = 3 * x;
  CHECK(evaluate(gradient(2 * h + 5 * h, x)).item() == 21);
  CHECK(evaluate(gradient(2 * h + 5 * h, h)).item() == 7);

  h = x;
  const Id before = x.graph().node_count();
  for (int i = 0; i < 60; ++i) h = h + h;
  CHECK(evaluate(gradient(h, x)).item() == 0x1p60);
  CHECK(x.graph().node_count() - before < 130);
}

TEST_CASE("derivatives of any order") {
  const Var x = Graph().constant(3, DType::f32);
  Var y = x * x * x;
  for (const double expected : {27, 18, 6}) {
    y = gradient(y, x);
    CHECK(evaluate(y).item() == expected);
  }
  CHECK_FAILS("no gradient reaches constant", gradient(y, x));
  CHECK(evaluate(gradient(y, x, {.unreached = Unreached::zeros})).item() == 0);
}

TEST_CASE("broadcasting is undone") {
  const Results results =
      run([](V a, V b) { return sum(a * b); }, {tensor({2, 1}, {1, 2}), tensor({1, 3}, {10, 20, 30})}, {}, ones({}));
  CHECK(results.gradients[0] == tensor({2, 1}, {60, 60}));
  CHECK(results.gradients[1] == tensor({1, 3}, {3, 3, 3}));
}

TEST_CASE("a caller's own output gradients, and stop_gradient") {
  const Graph graph;
  const Var x = graph.constant(tensor({2}, {3, 4}));
  const Var dy = graph.constant(tensor({2}, {1, -2}));
  CHECK(near(evaluate(gradient(x * stop_gradient(x), x, {.output_gradients = {dy}})), {3, -8}));
  CHECK(near(evaluate(gradients({x * 2, sum(x)}, x)[0]), {3, 3}));
  CHECK_FAILS("the output gradients are f32[], but the outputs are f32[2]",
              gradient(x, x, {.output_gradients = {sum(x)}}));
  CHECK_FAILS("no gradient reaches", gradient(stop_gradient(x), x));
  CHECK_FAILS("which is bool[2]", gradient(x, x > 0));
  CHECK_FAILS("another graph", gradient(x, Graph().input("other", {2})));
}

TEST_CASE("an op is differentiated through its lowering, also where its inputs depend on each other") {
  const Var x = Graph().constant(3, DType::f32);
  CHECK(evaluate(gradient(apply(Product{}, x, x), x)).item() == 6);
  CHECK(evaluate(gradient(gradient(apply(Product{}, x, x * x), x), x)).item() == 18);
}

TEST_CASE("a derivative that does not exist is an error that names the op") {
  const Graph graph;
  const Var x = graph.input("x", {3});
  const Var other = graph.input("other", {3});
  CHECK_FAILS("NoBprop(f32[3]): has no derivative", gradient(apply(NoBprop{}, x), x));
  CHECK_FAILS("KernelBprop::bprop(f32[3], f32[3], f32[3]): has no derivative",
              gradient(gradient(apply(KernelBprop{}, x), x), x));
  CHECK(gradient(apply(NoBprop{}, other) * x, x).shape() == Shape{3});  // nobody asked for that one
  CHECK_FAILS("one gradient for each input", gradient(apply(Returns{{}, [](const Adjoint&) { return Vars{}; }}, x), x));
  CHECK_FAILS("bprop returned f32[] for input 0, which is f32[3]",
              gradient(apply(Returns{{}, [](const Adjoint& g) { return Vars{sum(g.dy())}; }}, x), x));
}

TEST_CASE("a million steps are built, differentiated, run and freed on a small stack") {
  std::vector<Tensor> results;
  on_small_stack([&] {
    const Var x = Graph().input("x", {}, DType::f64);
    Var y = x;
    for (int i = 0; i < 1'000'000; ++i) y = y + 1e-6 * y;
    results = evaluate_all({y, gradient(y, x)}, {{x, ones({}, DType::f64)}});
  });
  CHECK(near(results.at(0), {2.718280469}, 1e-9));
  CHECK(near(results.at(1), {2.718280469}, 1e-9));
}
