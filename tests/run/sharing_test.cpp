// Threads that share a model, a program or a team.
#include <future>

#include "support.hpp"

namespace {

using namespace std::chrono_literals;

/// The identity, which lets a test act in the middle of a run.
struct Interrupted {
  std::function<void()>* meanwhile;

  static Types setup(const Types& inputs) { return inputs; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  void fprop(Forward<float> call) const {
    if (const auto action = std::exchange(*meanwhile, nullptr)) action();
    std::ranges::copy(call.x(), call.y().begin());
  }
};

/// x + first + second, with an interruption between the two.
struct TwoAdditions {
  std::function<void()>* meanwhile;
  Parameter first{zeros({1})}, second{zeros({1})};

  void members(Members& list) { list("first", first), list("second", second); }
  Var forward(Var x) const {
    return apply(Interrupted{meanwhile}, x + x.graph().parameter(first)) + x.graph().parameter(second);
  }
};

/// A step of it adds 1 to each parameter.
Program counting_step(const Parameters& parameters) {
  const Graph graph;
  for (const Parameter& parameter : parameters) graph.update(parameter, graph.parameter(parameter) + 1);
  return compile(graph, {.device = {.threads = 1}});
}

template <class Work>
auto on_other_thread(const Work& work) {
  return std::async(std::launch::async, work);
}

}  // namespace

TEST_CASE("a step or a load waits for the prediction that is under way") {
  std::function<void()> meanwhile;
  const Layer net = TwoAdditions{&meanwhile};
  const Layer other = net.clone();
  for (const Parameter& parameter : other.parameters()) parameter.set(full({1}, 10));
  Program step = counting_step(net.parameters());
  Predictor predictor(net);
  const auto interrupted_by = [&](const std::function<void()>& write) {
    std::future<void> writing;
    meanwhile = [&] {
      writing = on_other_thread(write);
      writing.wait_for(100ms);
    };
    const double result = predictor(zeros({1})).item();
    writing.get();
    return result;
  };
  CHECK(interrupted_by([&] { step.fprop(); }) == 0);
  CHECK(interrupted_by([&] { load_weights(net, weights_of(other)); }) == 2);
  CHECK(interrupted_by([&] { net.parameter("second").set(zeros({1})); }) == 20);
  CHECK(predictor(zeros({1})).item() == 10);
}

TEST_CASE("predictions, streams and clones during training are those of some step") {
  const Sequential start{Linear(32), BatchNorm(), Tanh(), GRU(8), Linear(2)};
  const Dataset data(randn({8, 32, 4}, 1), randn({8, 32, 2}, 2));
  const Tensor x = randn({1, 32, 4}, 3);
  const Device device{.threads = 1};
  constexpr int steps = 40;
  const auto predict = [&](Predictor& predictor, bool stream) {
    if (stream) predictor.reset_stream();
    return predictor(x);
  };
  Predictor(start, {.device = device})(x);
  for (const int kind : {0, 1, 2}) {
    const PredictorOptions options{.device = device, .stream = kind == 1};
    const Layer alone = start.clone();
    Trainer reference(alone, SquaredError(), Sgd({.rate = 0.1}), {.device = device});
    Predictor between_steps(alone, options);
    std::vector<Tensor> expected{predict(between_steps, options.stream)};
    for (int step = 0; step < steps; ++step) {
      reference.step(data);
      expected.push_back(predict(between_steps, options.stream));
    }

    const Layer net = start.clone();
    Predictor predictor(net, options);
    predictor(x);
    std::future<void> training = on_other_thread([&] {
      Trainer trainer(net, SquaredError(), Sgd({.rate = 0.1}), {.device = device});
      for (int step = 0; step < steps; ++step) trainer.step(data);
    });
    Index strays = 0;
    while (training.wait_for(0s) != std::future_status::ready) {
      const Tensor found = kind == 2 ? Predictor(net.clone(), options)(x) : predict(predictor, options.stream);
      strays += std::ranges::count(expected, found) == 0 ? 1 : 0;
    }
    training.get();
    CHECK(strays == 0);
    CHECK(predict(predictor, options.stream) == expected.back());
  }
}

TEST_CASE("a step between two batches of one prediction or evaluation is an error") {
  std::function<void()> meanwhile;
  const Layer net = TwoAdditions{&meanwhile};
  const Layer stepping_while_compiled =
      Sequential{net, [&](const Var& x) {
                   if (x.size(0) == 1) on_other_thread([&] { counting_step(net.parameters()).fprop(); }).get();
                   return x;
                 }};
  Predictor predictor(stepping_while_compiled, {.batch = 2});
  CHECK_FAILS("changed the model between two batches", predictor(zeros({3, 1})));
  const auto both = [&] { return 2 * net.parameter("first").value().item(); };
  CHECK(predictor(zeros({3, 1})) == full({3, 1}, both()));

  Trainer trainer(stepping_while_compiled, SquaredError(), Sgd());
  const Dataset data(zeros({3, 1}), zeros({3, 1}));
  CHECK_FAILS("changed the model between two batches", trainer.evaluate(data, 2));
  CHECK(trainer.evaluate(data, 2).loss == both() * both());
}

TEST_CASE("a program that had its parameters to itself is joined by readers and writers") {
  const Parameters counts{Parameter(zeros({4096})), Parameter(zeros({4096}))};
  constexpr int steps = 3000;
  std::future<void> training = on_other_thread([&] {
    Program step = counting_step(counts);
    for (int i = 0; i < steps; ++i) step.fprop();
  });
  int others = 0;
  Index torn = 0;
  do {
    const Graph graph;
    torn += evaluate(max(abs(graph.parameter(counts[0]) - graph.parameter(counts[1])))).item() == 0 ? 0 : 1;
    const std::vector<double> copy = parameters_to_vector(counts);
    torn += copy.front() == copy.back() ? 0 : 1;
    counting_step(counts).fprop();
    ++others;
  } while (training.wait_for(0s) != std::future_status::ready);
  training.get();
  CHECK(torn == 0);
  CHECK(counts[1].value() == full({4096}, steps + others));
}

TEST_CASE("two threads that train one model lose no step") {
  const Parameters counts{Parameter(zeros({256})), Parameter(zeros({256}))};
  std::function<void()> meanwhile;
  const Graph graph;
  graph.update(counts[0], apply(Interrupted{&meanwhile}, graph.parameter(counts[0]) + 1));
  graph.update(counts[1], graph.parameter(counts[1]) + 1);
  Program first = compile(graph);
  Program second = counting_step({counts[1], counts[0]});
  std::future<void> other;
  meanwhile = [&] {
    other = on_other_thread([&] {
      for (int i = 0; i < 500; ++i) second.fprop();
    });
    other.wait_for(50ms);
  };
  for (int i = 0; i < 500; ++i) first.fprop();
  other.get();
  for (const Parameter& count : counts) CHECK(count.value() == full({256}, 1000));
}

TEST_CASE("two programs that each write what the other reads both get on") {
  const std::array counts{Parameter(zeros({})), Parameter(zeros({}))};
  std::atomic<int> inside = 0;
  const auto train = [&](int own) {
    std::function<void()> meanwhile = [&] {
      for (++inside; inside < 2;) std::this_thread::yield();
    };
    const Graph graph;
    graph.update(counts.at(own), graph.parameter(counts.at(own)) + 1);
    Program program = compile(apply(Interrupted{&meanwhile}, graph.parameter(counts.at(1 - own))));
    for (int i = 0; i < 500; ++i) program.fprop();
  };
  std::future<void> other = on_other_thread([&] { train(1); });
  train(0);
  other.get();
  for (const Parameter& count : counts) CHECK(count.value().item() == 500);
}

TEST_CASE("a write that a run is waiting for is an error, and changes nothing") {
  std::function<void()> meanwhile;
  const Layer net = TwoAdditions{&meanwhile};
  Predictor predictor(net);
  meanwhile = [&] { CHECK_FAILS("to finish with parameter 'second'", net.parameter("second").set(ones({1}))); };
  for (int i = 0; i < 2; ++i) CHECK(predictor(zeros({1})).item() == 0);
}

TEST_CASE("a program refuses a second thread, and goes on with the first") {
  std::function<void()> meanwhile;
  const Var x = Graph().input("x", {1});
  const Var y = apply(Interrupted{&meanwhile}, x) + x;
  Program program = compile(y);
  program.set(x, ones({1}));
  meanwhile = [&] {
    const auto intrude = [](const auto& call) {
      CHECK_FAILS("two threads are using one Program", on_other_thread(call).get());
    };
    intrude([&] { program.set(x, zeros({1})); });
    intrude([&] { program.value(y); });
    intrude([&] { program.fprop(); });
  };
  program.fprop();
  std::future<Tensor> copy = on_other_thread([&] { return program.value(y); });
  CHECK(program.value(y).item() == 2);
  CHECK(copy.get().item() == 2);
}

TEST_CASE("a team refuses a second thread") {
  std::function<void()> meanwhile;
  const Team pair({.ranks = 2, .sum = [&](void*, const Type&) {
                     if (const auto action = std::exchange(meanwhile, nullptr)) action();
                   }});
  meanwhile = [&] {
    CHECK_FAILS("two threads are using one team", on_other_thread([&] { pair.all_sum(ones({})); }).get());
  };
  pair.all_sum(ones({}));
  CHECK(pair.all_sum(ones({})).item() == 1);
}
