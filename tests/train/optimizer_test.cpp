#include <fstream>
#include <nlohmann/json.hpp>

#include "support.hpp"

namespace {

void lion_rule(ParameterStep& p) {
  Var& average = p.state("exp_avg");
  p.weights -= p.rate * (sign(0.9 * average + 0.1 * p.gradient) + p.weight_decay * p.weights);
  average = 0.99 * average + 0.01 * p.gradient;
}

void adam_rule(ParameterStep& p) {
  const Var m = p.state("m") = 0.9 * p.state("m") + 0.1 * p.gradient;
  const Var v = p.state("v") = 0.999 * p.state("v") + 0.001 * square(p.gradient);
  p.weights -= p.rate * m / (1 - pow(0.9, p.count())) / (sqrt(v / (1 - pow(0.999, p.count()))) + 1e-8);
}

}  // namespace

TEST_CASE("a rule's step changes nothing unless all that it gives is finite") {
  for (const Device& device : all_devices()) {
    const Parameter w = Parameter(ones({2})).named("w");
    const Var x = Graph().input("x", {2});
    const CustomOptimizer adam({.rate = 0.5, .state = {"m", "v"}}, adam_rule);
    Program program = adam.minimize(sum(tanh(x * x.graph().parameter(w) - x)), {w}, {.device = device});
    const auto step = [&](double value) {
      program.set(x, full({2}, value));
      program.fprop();
      program.wait();
    };
    CHECK_FAILS("the loss is not finite", step(not_a_number));
    CHECK_FAILS("the new v of 'w' is not finite", step(1e30));
    CHECK(near(w.value(), {1, 1}));
    step(3);
    CHECK(near(w.value(), {0.5, 0.5}, 1e-5));
  }
}

TEST_CASE("a rule's state may have any shape, and its mistakes are named") {
  const Parameter w = Parameter(ones({2, 3})).named("w");
  const auto step_with = [&](const UpdateRule& rule) {
    const CustomOptimizer optimizer({.state = {"rows", "unused"}}, rule);
    optimizer.minimize(sum(Graph().parameter(w)), {w}).fprop();
    return optimizer.state({w});
  };
  const Parameters state = step_with([](ParameterStep& p) { p.state("rows", Shape{2}) += sum(p.gradient, {1}); });
  CHECK(state.at(1).name() == "w.rows");
  CHECK(near(state[1].value(), {3, 3}));
  CHECK(!state.at(2).has_value());
  CHECK_FAILS("the state 'row', which its options do not name", step_with([](ParameterStep& p) { p.state("row"); }));
  CHECK_FAILS("the new value of 'w' must be f32[2,3], but the optimizer's rule gave f32[]",
              step_with([](ParameterStep& p) { p.weights = p.rate; }));
  CHECK_FAILS("keeps the state 'step' itself", CustomOptimizer({.state = {"step"}}, lion_rule));
}

TEST_CASE("a fit with a rule resumes bit for bit") {
  const ScratchFolder folder;
  const auto fit = [&](Index epochs, const char* file) {
    const Layer net = Sequential{Linear(4), Tanh(), Linear(1)};
    Trainer(net, SquaredError(), CustomOptimizer({.rate = 0.01, .state = {"m", "v"}}, adam_rule),
            {.device = all_devices().back()})
        .fit({randn({20, 3}, 1), randn({20, 1}, 2)},
             {.epochs = epochs, .batch = 8, .checkpoint = folder.path() / file, .progress = false});
    return values_of(net);
  };
  const std::vector<Tensor> halfway = fit(2, "broken");
  CHECK(fit(4, "unbroken") != halfway);
  CHECK(fit(4, "broken") == fit(4, "again"));
}

TEST_CASE("each optimizer takes PyTorch's path") {
  const nlohmann::json paths = nlohmann::json::parse(std::ifstream(TEST_DATA "/trajectories.json"));
  for (const Device& device : all_devices()) {
    const std::map<std::string, Optimizer> optimizers{
        {"sgd", Sgd({.rate = 0.05})},
        {"nesterov", Sgd({.rate = 0.01, .momentum = 0.9, .nesterov = true, .weight_decay = 0.1})},
        {"rmsprop", RmsProp()},
        {"rmsprop with momentum", RmsProp({.alpha = 0.9, .momentum = 0.5, .weight_decay = 0.1})},
        {"adam", Adam({.rate = 0.05, .weight_decay = 0.1})},
        {"adamw", AdamW({.rate = 0.05})},
        {"groups", AdamW({.rate = 0.05}, {.groups = {{"head.*", 2, 0}}})},
        {"clipped", Sgd({.rate = 0.05, .momentum = 0.5}, {.clip_value = 1.5, .clip_norm = 2})},
        {"lion", CustomOptimizer({.rate = 0.05, .state = {"exp_avg"}, .weight_decay = 0.5}, lion_rule,
                                 {.groups = {{"head.*", 2, 0}}})},
        {"adam as a rule", CustomOptimizer({.rate = 0.05, .state = {"m", "v"}}, adam_rule,
                                           {.accumulate = 3, .clip_value = 1.5, .clip_norm = 1})},
        {"accumulated", Adam({.rate = 0.05}, {.accumulate = 3, .clip_norm = 1})}};
    for (const auto& entry : paths.items()) {
      INFO(entry.key(), " on ", describe(device));
      const Parameter a(tensor({3}, {0.5, -1.5, 2}, DType::f64));
      const Parameter b = Parameter(tensor({2}, {1, -0.25}, DType::f64)).named("head.b");
      double step = 0;
      for (const nlohmann::json& expected : entry.value()) {
        const Graph graph;  // a new program each step, so all state must live in the optimizer
        const Var loss = sum(sin(graph.parameter(a) * (1 + step++ / 4))) * sum(square(graph.parameter(b)));
        optimizers.at(entry.key()).minimize(loss, {a, b}, {.device = device}).fprop();
        CHECK(near(evaluate(concatenate({graph.parameter(a), graph.parameter(b)}, 0)),
                   expected.get<std::vector<double>>(), 1e-12));
      }
    }
  }
}

TEST_CASE("clipping copes with a huge gradient, and its limit changes without recompiling") {
  const Parameter w(zeros({4}));
  const Sgd sgd({.rate = 1}, {.clip_norm = 2});
  Program step = sgd.minimize(sum(Graph().parameter(w) * 1e30), {w});
  step.fprop();
  CHECK(near(w.value(), {-1, -1, -1, -1}));
  sgd.set_clip_norm(1);
  step.fprop();
  CHECK(near(w.value(), {-1.5, -1.5, -1.5, -1.5}));
  CHECK_FAILS("without that limit", sgd.set_clip_value(1));
  CHECK_FAILS("'haed.*' matches no parameter",
              Sgd({}, {.groups = {{"haed.*"}}}).minimize(sum(Graph().parameter(w)), {w}));
}

TEST_CASE("schedules") {
  CHECK(cosine_decay(0.2)(5, 10) == doctest::Approx(0.6));
  CHECK(step_decay(3)(2, 10) == 1);
  CHECK(step_decay(3)(6, 10) == doctest::Approx(0.01));
  CHECK(warm_up(3)(0, 13) == 0.25);
  CHECK(warm_up(3, cosine_decay())(3, 13) == 1);
  CHECK(warm_up(3, cosine_decay())(8, 13) == doctest::Approx(0.5));
}

TEST_CASE("a new rate takes effect at the next step, and the state carries over to another program") {
  const Parameter w(zeros({}));
  const Sgd sgd({.rate = 0.1, .momentum = 0.9});
  const auto program = [&] { return sgd.minimize(Graph().parameter(w), {w}); };
  program().fprop();
  Program second = program();
  sgd.set_rate(0.01);
  second.fprop();
  CHECK(near(w.value(), {-0.119}));
}

TEST_CASE("SGD and Adam follow their formulas on every device") {
  const Tensor start = randn({40001}, 1, DType::bf16);
  for (const Device& device : all_devices()) {
    for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-12), std::pair(DType::f32, 1e-5)}) {
      INFO(describe(device));
      const auto three_steps = [&, type = dtype](const Optimizer& optimizer) {
        const Parameter w(start.to(type));
        Program step = optimizer.minimize(sum(exp(Graph().parameter(w) / 4)), {w}, {.device = device});
        for (int i = 0; i < 3; ++i) step.fprop();
        return w.value();
      };
      std::vector<double> by_sgd = start.to_vector();
      for (double& w : by_sgd) {
        double velocity = 0;
        for (int step = 1; step <= 3; ++step) {
          const double g = std::exp(w / 4) / 4 + 0.01 * w;
          velocity = 0.9 * velocity + g;
          w -= 0.1 * (g + 0.9 * velocity);
        }
      }
      std::vector<double> by_adam = start.to_vector();
      for (double& w : by_adam) {
        double m = 0;
        double v = 0;
        for (int step = 1; step <= 3; ++step) {
          const double g = std::exp(w / 4) / 4 + 0.01 * w;
          m = 0.9 * m + 0.1 * g;
          v = 0.999 * v + 0.001 * g * g;
          w -= 0.1 * m / (1 - std::pow(0.9, step)) / (std::sqrt(v / (1 - std::pow(0.999, step))) + 1e-8);
        }
      }
      CHECK(near(three_steps(Sgd({.rate = 0.1, .momentum = 0.9, .nesterov = true, .weight_decay = 0.01})), by_sgd,
                 tolerance));
      CHECK(near(three_steps(Adam({.rate = 0.1, .weight_decay = 0.01})), by_adam, tolerance));
    }
  }
}

TEST_CASE("a finite loss with an infinite gradient changes no weight, optimizer state or running state") {
  const auto train = [](bool with_fault) {
    const Sequential net{Linear(2), BatchNorm()};
    const Graph graph;
    const Var scale = graph.input("scale", {});
    const Var loss = sqrt(mean(exp(net(graph.constant(randn({4, 3}, 1))))) * scale);
    Program step = Adam().minimize(loss, net.parameters());
    const auto step_with = [&](double value) {
      step.set(scale, full({}, value));
      step.fprop();
    };
    step_with(1);
    if (with_fault) CHECK_FAILS("the gradient of '0.weight' is not finite", step_with(0));
    if (with_fault) CHECK_FAILS("the loss is not finite", step_with(-1));
    step_with(2);
    return values_of(net);
  };
  CHECK(train(true) == train(false));
}

TEST_CASE("an optimizer that accumulates refuses a second set of parameters") {
  const Sgd sgd({}, {.accumulate = 2});
  const Parameter a(ones({1}));
  const Parameter b(ones({1}));
  sgd.minimize(Graph().parameter(a), {a});
  sgd.minimize(Graph().parameter(a), {a});
  CHECK_FAILS("one set of parameters", sgd.minimize(Graph().parameter(b), {b}));
}

TEST_CASE("what an optimizer cannot do is refused") {
  const Parameter w(ones({2}));
  const Var x = Graph().parameter(w);
  CHECK_FAILS("a single float", Sgd().minimize(x, {w}));
  CHECK_FAILS("no parameter was given", Sgd().minimize(sum(x), {}));
  CHECK_FAILS("no gradient reaches", Sgd().minimize(sum(x), {Parameter(ones({}))}));
  CHECK_FAILS("rate", Sgd({.rate = -1}));
  CHECK_FAILS("momentum", Sgd({.momentum = 1}));
  CHECK_FAILS("needs a momentum", Sgd({.nesterov = true}));
  CHECK_FAILS("epsilon", Adam({.epsilon = 0}));
  CHECK_FAILS("rate", Adam().set_rate(not_a_number));
}

TEST_CASE("an infinite weight stays as it is") {
  for (const Device& device : all_devices()) {
    for (const Optimizer& optimizer : std::vector<Optimizer>{Sgd(), Sgd({.momentum = 0.9, .weight_decay = 0.1}),
                                                             RmsProp(), Adam(), Adam({.weight_decay = 0.1}), AdamW()}) {
      const Parameter w(tensor({3}, {0, 1, -inf}));
      Program step = optimizer.minimize(select(softmax(Graph().parameter(w)), 0, 1), {w}, {.device = device});
      for (int i = 0; i < 3; ++i) step.fprop();
      CHECK(w.value().at(0) > 0);
      CHECK(w.value().at(2) == -inf);
    }
  }
}

TEST_CASE("a gradient that would overflow in the rule is an error that changes nothing") {
  const auto moved = [](const Optimizer& optimizer, DType dtype, double huge, bool refused) {
    const Parameter w(zeros({2}, dtype));
    const Var slope = Graph().input("slope", {}, dtype);
    Program step = optimizer.minimize(sum(slope.graph().parameter(w) * slope), {w}, {.device = all_devices().back()});
    const auto take = [&](double gradient) {
      step.set(slope, full({}, gradient, dtype));
      step.fprop();
      step.wait();
    };
    if (refused) CHECK_FAILS("too large for the optimizer's arithmetic", take(huge));
    take(refused ? 1 : huge);
    return w.value();
  };
  CHECK(near(moved(Adam({.rate = 1}), DType::f32, 1e22, true), {-1, -1}));
  CHECK(near(moved(Adam({.rate = 1}), DType::f32, 1e18, false), {-1, -1}));
  CHECK(near(moved(AdamW({.rate = 1}), DType::f64, 1e200, true), {-1, -1}));
  CHECK(near(moved(RmsProp({.rate = 0.1}), DType::f32, 1e22, true), {-1, -1}));
  CHECK(near(moved(Sgd({.rate = 10}), DType::f32, 1e38, true), {-10, -10}));
  CHECK(near(moved(Sgd({.rate = 1, .momentum = 0.9}), DType::f32, 1e38, true), {-1, -1}));
  CHECK(near(moved(Sgd({.rate = 1}, {.clip_norm = 2}), DType::f64, 1e200, true), {-1, -1}));
  CHECK(near(moved(Sgd({.rate = 1e3}, {.clip_norm = 1e-3}), DType::f32, 1e38, true), {-0.707106, -0.707106}));
  CHECK(near(moved(Adam({.rate = 1}, {.clip_norm = 1}), DType::f32, 1e30, false), {-1, -1}));
  CHECK(near(moved(Adam({.rate = 1}, {.clip_value = 1}), DType::f64, 1e300, false), {-1, -1}));
  CHECK(near(moved(Adam({.epsilon = 1e-40}), DType::f32, 0, false), {0, 0}));
}

TEST_CASE("a table's sparse gradient gives each optimizer's exact result, in one check and one update") {
  const std::vector<std::function<Optimizer()>> optimizers{
      [] { return Sgd({.rate = 0.1}); },
      [] { return Sgd({.rate = 0.1}, {.clip_value = 0.2}); },
      [] { return Sgd({.rate = 0.1, .momentum = 0.9, .weight_decay = 0.01}); },
      [] { return RmsProp(); },
      [] { return AdamW(); },
      [] { return Adam({}, {.accumulate = 2}); },
  };
  for (const auto& [rows, lookups] : {std::pair<Index, Index>{7, 5}, {5000, 3000}}) {
    for (const auto& make : optimizers) {
      const auto train = [&, rows = rows, lookups = lookups](bool dense) {
        const Parameter table(randn({rows, 3, 5}, 1));
        const Graph graph;
        const Var indices = graph.input("indices", {lookups}, DType::i64);
        const Var weights = graph.parameter(table);
        const Var loss = sum(sin(gather(dense ? weights * 1 : weights, 0, indices - rows)));
        Program step = make().minimize(loss, {table}, {.device = {.threads = 3}});
        for (int number = 0; number < 4; ++number) {
          step.set(indices, rand_integers({lookups}, 2 * rows, number));
          step.fprop();
        }
        return table.value();
      };
      CHECK(train(false) == train(true));
    }
  }
  const Sequential net{Embedding(100'000, 8), Linear(2)};
  const Var loss = sum(net(Graph().input("x", {16}, DType::i64)));
  const Program step = Adam({}, {.clip_norm = 1}).minimize(loss, net.parameters());
  CHECK(step.arena_bytes() < 10'000);
  const std::string commit = step.plan().substr(step.plan().find("commit:"));
  CHECK(std::ranges::count(commit, '\n') == 3);
}
