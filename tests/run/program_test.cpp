#include <thread>

#include "support.hpp"

namespace {

struct Throws {
  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(Forward<float> call) {
    if (call.x()[0] < 0) throw std::domain_error("negative");
    call.y()[0] = call.x()[0];
  }
};

/// Counts its runs.
struct Counted {
  int* runs;

  static Types setup(const Types& inputs) { return inputs; }
  void fprop(Forward<float> call) const {
    ++*runs;
    std::ranges::copy(call.x(), call.y().begin());
  }
};

struct CountedAndPure : Counted {
  bool operator==(const CountedAndPure&) const { return true; }
};

Tensor scalar(double value) { return full({}, value); }

}  // namespace

TEST_CASE("the order of calls") {
  const Graph graph;
  const Parameter w = Parameter(scalar(2)).named("w");
  const Var x = graph.input("x", {2});
  const Var unused = graph.input("unused", {5});
  const Var hidden = x * graph.parameter(w);
  const Var y = square(hidden);
  Program program = compile(y, {.wrt = {x, w}});

  CHECK_FAILS("input 'x' was never set", program.fprop());
  CHECK_FAILS("fprop has not run", program.bprop());
  CHECK_FAILS("only after fprop", program.value(y));
  program.set(x, tensor({2}, {1, 3}));
  program.set(unused, zeros({5}));
  program.fprop();
  CHECK_FAILS("only after bprop", program.gradient(x));

  SUBCASE("bad calls change nothing") {
    CHECK_FAILS("input 'x' is f32[2], and cannot be set to f32[3]", program.set(x, zeros({3})));
    CHECK_FAILS("cannot be set to f64[2]", program.set(x, zeros({2}, DType::f64)));
    CHECK_FAILS("is not an input", program.set(hidden, zeros({2})));
    CHECK_FAILS("of another graph", program.set(Graph().input("x", {2}), zeros({2})));
    CHECK_FAILS("list it among the outputs", program.value(hidden));
    CHECK_FAILS("its gradient is f32[]", program.set_output_gradient(y, scalar(1)));
    program.bprop();
    CHECK(near(program.value(y), {4, 36}));
    CHECK(near(program.gradient(x), {8, 24}));
    CHECK(near(program.gradient(w), {40}));
    CHECK_FAILS("list it in wrt", program.gradient(unused));
    CHECK_FAILS("not part of this program", program.gradient(Parameter(scalar(1))));
    CHECK_FAILS("bprop has already run", program.bprop());
  }
  SUBCASE("the output gradient can be set for each run") {
    program.set_output_gradient(y, tensor({2}, {0, -1}));
    program.bprop();
    CHECK(near(program.gradient(x), {0, -24}));
  }
  SUBCASE("an input written in between") {
    const std::array values{5.0F, 6.0F};
    program.set(x, std::span(values));
    CHECK(near(program.value(x), {5, 6}));
    CHECK_FAILS("an input was set after fprop", program.bprop());
  }
  SUBCASE("a parameter written in between") {
    w.edit<float>()[0] = 1;
    CHECK_FAILS("a parameter was written after fprop", program.bprop());
  }
  CHECK_FAILS("compiled without wrt", compile(y).bprop());
  CHECK_FAILS("no gradient reaches input 'unused'", compile(y, {.wrt = unused}));
}

TEST_CASE("state is committed once a step, in order, and bprop sees what fprop saw") {
  const Graph graph;
  const Parameter state(scalar(2), Role::state);
  const Var x = graph.input("x", {});
  const Var old = graph.parameter(state);
  graph.update(state, old + x);
  graph.update(state, graph.parameter(state) * 10);
  const Var y = old * x * x;
  Program program = compile({y, old}, {.wrt = x});
  program.set(x, scalar(3));
  program.fprop();
  CHECK(state.value().item() == 50);
  program.bprop();
  CHECK(state.value().item() == 50);
  CHECK(program.gradient(x).item() == 12);
  CHECK(program.value(old).item() == 2);
  CHECK(evaluate(y, {{x, scalar(1)}}).item() == 50);
  CHECK(state.value().item() == 50);
  CHECK_FAILS("cannot update", graph.update(state, cast(x, DType::f64)));

  state.frozen().set(true);
  CHECK_FAILS("build and compile it again", program.fprop());
}

TEST_CASE("updates that read each other's state swap it") {
  const Graph graph;
  const Parameter a(scalar(1), Role::state);
  const Parameter b(scalar(2), Role::state);
  const Var old_a = graph.parameter(a);
  graph.update(a, graph.parameter(b));
  graph.update(b, old_a);
  compile(old_a).fprop();
  CHECK(a.value().item() == 2);
  CHECK(b.value().item() == 1);
}

TEST_CASE("an exception from a kernel names its node and leaves the state alone") {
  const Graph graph;
  const Parameter count(scalar(0), Role::state);
  graph.update(count, graph.parameter(count) + 1);
  const Var x = graph.input("x", {});
  Program program = compile(apply(Throws{}, x));
  program.set(x, scalar(-1));
  CHECK_FAILS(message("program_test.cpp:", __LINE__ - 2, ": Throws(f32[]): negative"), program.fprop());
  CHECK(count.value().item() == 0);
  program.set(x, scalar(1));
  program.fprop();
  CHECK(count.value().item() == 1);
}

TEST_CASE("only ops with == merge, and those run again only when a parameter has changed") {
  const Graph graph;
  const Parameter w(scalar(1));
  int plain = 0;
  int pure = 0;
  const Var v = graph.parameter(w);
  const Var y = apply(Counted{&plain}, v) + apply(Counted{&plain}, v) + apply(CountedAndPure{&pure}, v) +
                apply(CountedAndPure{&pure}, v);
  Program program = compile(y);
  for (int i = 0; i < 3; ++i) program.fprop();
  CHECK(plain == 6);
  CHECK(pure == 1);
  w.set(scalar(5));
  program.fprop();
  CHECK(pure == 2);
  CHECK(program.value(y).item() == 20);
}

TEST_CASE("limits give a quick error that names the cause") {
  const Var x = Graph(Phase::train, {.max_nodes = 10}).input("x", {});
  CHECK(fails_with("exp(f32[]): the graph has reached its limit of 10 nodes", [&] {
    for (Var y = x;;) y = exp(y);
  }));
  const Var huge = Graph().input("huge", {1 << 20, 1 << 20});
  CHECK_FAILS("4398046511104 bytes from program_test.cpp", compile(exp(huge)));
  CHECK_FAILS("too many elements", matmul(reshape(huge, {-1, 1}), reshape(huge, {1, -1})));
  CHECK_FAILS("thread count", compile(x, {.device = {.threads = 0}}));
}

TEST_CASE("programs on several threads share a model") {
  const Layer net = make_cnn();
  const Tensor images = randn({3, 1, 12, 12}, 1);
  const auto infer = [&] {
    const Var x = Graph(Phase::inference).input("x", images.shape());
    return evaluate_all(net(x), {{x, images}}, {.device = {.threads = 1}})[0];
  };
  const Tensor expected = infer();
  std::vector<Tensor> found(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(found.size());
    for (Tensor& result : found) threads.emplace_back([&] { result = infer(); });
  }
  for (const Tensor& result : found) CHECK(result == expected);
}

TEST_CASE("an elementwise chain runs in one buffer, but never in one that is still needed") {
  const Var x = Graph().input("x", {1000});
  const Var kept = exp(x);
  const Var y = tanh(relu(kept * 2) + 1) - kept;
  CHECK(compile(tanh(relu(kept * 2) + 1)).live_bytes() == 2 * x.type().bytes());
  const Feed feed{{x, randn({1000}, 1)}};
  CHECK(evaluate_all({y, kept}, feed) == evaluate_all({y, kept}, feed, {.reuse_buffers = false}));
}

TEST_CASE("denormals are flushed inside kernels alone") {
  const auto halve_smallest = [](const Device& device) {
    const Graph graph;
    const Var smallest = graph.constant(full({256, 256}, std::numeric_limits<float>::min()));
    const Var halves =
        graph.constant(generate({DType::f32, {256, 256}}, [](Index i) { return i % 257 == 0 ? 0.5 : 0; }));
    return evaluate_all({smallest * 0.5, matmul(smallest, halves)}, {}, {.device = device});
  };
  for (const Tensor& flushed : halve_smallest({.threads = 2})) CHECK(flushed == zeros({256, 256}));
  // This also shows that the mode was put back, on the other thread too.
  for (const Tensor& exact : halve_smallest({.threads = 2, .flush_denormals = false}))
    CHECK(exact == full({256, 256}, 0x1p-127));
}

TEST_CASE("an output that is listed twice has two gradients") {
  const Graph graph;
  const Var x = graph.input("x", {1});
  const Var a = 2 * x;
  const Var b = reshape(a, {1});
  Program program = compile({a, b}, {.wrt = x});
  program.set(x, ones({1}));
  const auto slope = [&] {
    program.fprop();
    program.bprop();
    return program.gradient(x).at(0);
  };
  CHECK(slope() == 4);
  for (const auto& [first, second] : {std::pair(0.0, 0.0), std::pair(3.0, 7.0)}) {
    program.set_output_gradient(a, tensor({1}, {first}));
    program.set_output_gradient(b, tensor({1}, {second}));
    CHECK(slope() == 2 * (first + second));
  }
  program.set_output_gradient(b, ones({1}));
  CHECK_FAILS("among the outputs more than once", slope());
  program.set_output_gradient(a, ones({1}));
  CHECK(slope() == 4);
}
