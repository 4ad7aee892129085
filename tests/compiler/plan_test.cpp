// What a plan promises: a prologue that reruns only where it must, arenas that are shared, and a listing.
#include "support.hpp"

namespace {

/// x + 1, as a pure op that counts its runs.
struct Increment {
  int* runs;

  static Types setup(const Types& inputs) { return inputs; }
  void fprop(Forward<float> call) const {
    ++*runs;
    std::ranges::transform(call.x(), call.y().begin(), [](float x) { return x + 1; });
  }
  bool operator==(const Increment&) const = default;
};

struct Backbone {
  int* runs;
  Parameter gain{ones({4})};

  void members(Members& list) { list("gain", gain); }
  Var forward(Var x) const { return x * apply(Increment{runs}, x.graph().parameter(gain)); }
};

}  // namespace

TEST_CASE("the prologue runs again only for the parameters that changed") {
  const Parameter a(full({3}, 1));
  const Parameter b(full({3}, 10));
  const Parameter c(full({3}, 100));
  int on_a = 0;
  int on_b = 0;
  int on_both = 0;
  const Graph graph;
  const Var x = graph.input("x", {3});
  const Var of_a = apply(Increment{&on_a}, graph.parameter(a));
  const Var of_b = apply(Increment{&on_b}, graph.parameter(b));
  const Var y = (x + of_a) + apply(Increment{&on_both}, of_a + of_b + graph.parameter(c));
  Program program = compile(y);
  program.set(x, zeros({3}));
  const auto check = [&](double value, const std::array<int, 3>& runs) {
    program.fprop();
    CHECK(program.value(y) == full({3}, value));
    CHECK(std::array{on_a, on_b, on_both} == runs);
  };
  check(116, {1, 1, 1});
  check(116, {1, 1, 1});
  b.set(full({3}, 20));
  check(126, {1, 2, 2});
  c.set(full({3}, 200));
  check(226, {1, 3, 3});  // nothing keeps b + 1
  a.set(full({3}, 2));
  check(228, {2, 4, 4});
}

TEST_CASE("a rate schedule leaves a frozen backbone's prologue alone") {
  int runs = 0;
  const Sequential net{Backbone{&runs}, Linear(2)};
  net.layer("0").freeze();
  Trainer(net, SoftmaxCrossEntropy(), Adam())
      .fit({randn({64, 4}, 1), rand_integers({64}, 2, 2)}, {.batch = 8, .schedule = cosine_decay(), .progress = false});
  CHECK(runs == 1);
}

TEST_CASE("programs for many shapes are kept, and share an arena") {
  int builds = 0;
  const Sequential net{[&](const Var& x) { return ++builds, x; }, Linear(8),
                       BatchNorm({.axes = NormAxes::only({0, 1})}), Tanh(), Linear(1)};
  const auto batch = [](Index length) { return Dataset(randn({4, length, 3}, length), randn({4, length, 1}, 1)); };
  const auto train = [&](const Layer& model, Index kept) {
    Trainer trainer(model, SquaredError(), Adam(), {.kept_programs = kept});
    Predictor predictor(model, {.kept_programs = kept});
    std::vector<Tensor> results;
    builds = 0;
    for (Index step = 0; step < 60; ++step) {
      const Dataset data = batch(1 + step % 20 * (step % 2 == 0 ? 50 : 1));
      results.push_back(full({}, trainer.step(data) + trainer.evaluate(data).loss));
      results.push_back(predictor(data.inputs()[0]));
    }
    return results;
  };
  const std::vector<Tensor> expected = train(net.clone(), 1);
  CHECK(builds == 3 * 60);
  CHECK((train(net.clone(), TrainerOptions().kept_programs) == expected));
  CHECK(builds == 3 * 20);
  CHECK_FAILS("at least one program", Predictor(net, {.kept_programs = 0}));
}

TEST_CASE("the programs of a predictor run a prologue once between them, and again when it is out of date") {
  int runs = 0;
  const Layer net = Backbone{&runs};
  Predictor predictor(net, {.kept_programs = 2});
  for (const Index rows : {1, 2, 3, 2}) CHECK(predictor(ones({rows, 4})) == full({rows, 4}, 2));
  CHECK(runs == 1);
  net.parameter("gain").set(full({4}, 5));
  for (const Index rows : {3, 2, 1}) CHECK(predictor(ones({rows, 4})) == full({rows, 4}, 6));
  CHECK(runs == 2);
}

TEST_CASE("programs share only results that are the same") {
  const Parameter a(tensor({4}, {1, 2, 3, 4}));
  const Parameter b(tensor({4}, {1, 2, 3, 4}));
  struct Varying {
    Parameter a, b;

    void members(Members& list) { list("a", a), list("b", b); }
    Var forward(Var x) const {
      const Index rows = x.size(0);
      const Var w = x.graph().parameter(rows % 2 == 0 ? a : b);
      const Var part = slice(w, 0, {rows % 3, rows % 3 + 2}) * (1 + rows / 7);
      return x * concatenate({rows % 5 == 0 ? exp(part) : -part, pad(part, {1}, {0})}, 0);
    }
  };
  const Layer net = Varying{a, b};
  Predictor predictor(net);
  for (int round = 0; round < 3; ++round) {
    for (Index rows = 1; rows < 16; ++rows) CHECK(predictor(ones({rows, 5})) == Predictor(net)(ones({rows, 5})));
    (round == 0 ? a : b).set(randn({4}, round));
  }
}

TEST_CASE("a write through an old view, span or pointer takes effect") {
  const Sequential net{Conv2d(8, {.padding = 1}), BatchNorm(), Flatten(), Linear(8), BatchNorm(), Linear(2)};
  const Var x = Graph(Phase::inference).input("x", {2, 8, 8, 8});
  const Var y = net(x);
  const Tensor images = randn(x.shape(), 1);
  const View<float> filters = net.parameter("0.weight").edit<float>();
  const std::span<float> means = net.parameter("4.running_mean").edit<float>();
  float* const last = net.parameter("5.weight").edit<float>().data();
  Predictor predictor(net);
  Program program = compile(y);
  program.set(x, images);
  for (float* element : {filters.data(), &means[1], last, &filters.back()}) {
    const Tensor old = predictor(images);
    program.fprop();
    *element += 1;
    const Tensor expected = Predictor(net.clone())(images);
    CHECK(expected != old);
    CHECK(predictor(images) == expected);
    program.fprop();
    CHECK(program.value(y) == expected);
  }
}

TEST_CASE("an old view reruns the prologue only if it is written, which bprop notices too") {
  int runs = 0;
  const Parameter gain(ones({}));
  const Parameter factor(ones({}));
  float& of_gain = gain.edit<float>()[0];
  float& of_factor = factor.edit<float>()[0];
  const Graph graph;
  const Var x = graph.input("x", {});
  Program program = compile((x + apply(Increment{&runs}, graph.parameter(gain))) * graph.parameter(factor), {.wrt = x});
  program.set(x, ones({}));
  for (int i = 0; i < 3; ++i) program.fprop();
  CHECK(runs == 1);
  of_gain = 2;
  program.fprop();
  CHECK(runs == 2);
  of_factor = 7;
  CHECK_FAILS("a parameter was written after fprop", program.bprop());
  program.fprop();
  program.bprop();
  CHECK(program.gradient(x).item() == 7);
}

TEST_CASE("a plan can be read") {
  const Sequential net{Linear(5), [](const Var& x) { return reshape(x, {10}); }};
  const std::string plan = compile(net(Graph().input("x", {2, 3})), {.rewrites = {.built_in = false}}).plan();
  for (const char* part : {"forward:\n  f32[2,5] @", " = matmul(f32[2,3] @",
                           "'0.weight')  # plan_test.cpp:", "layer 0\n", "f32[10] @", "view reshape(f32[2,5] @"})
    CHECK_MESSAGE(plan.find(part) != std::string::npos, part, " is not in ", plan);
}
