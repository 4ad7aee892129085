// Losses and metrics of a whole data set, and what a loss may capture.
#include <atomic>
#include <future>
#include <thread>

#include "support.hpp"

namespace {

Var summed_squares(const Var& y, const Var& target) { return squared_error(y, target, {.reduction = Reduction::sum}); }

Dataset eleven_samples() { return {randn({11, 2}, 1), randn({11, 2}, 2)}; }

/// Two ranks, as two threads, must get what one process does.
void check_two_ranks(const std::function<Tensor(const Team&)>& results) {
  std::atomic<int> arrivals = 0;
  const auto meet = [&] {  // MinGW's std::barrier loses wake-ups
    const int both = arrivals++ / 2 * 2 + 2;
    while (arrivals < both) std::this_thread::yield();
  };
  std::array<Tensor, 2> parts;
  const auto rank = [&](int number) {
    const auto add = [&, number](void* elements, const Type& type) {
      parts.at(number) = Tensor(type);
      std::copy_n(static_cast<const std::byte*>(elements), type.bytes(), parts.at(number).data());
      meet();
      const Graph graph;
      const Tensor total = evaluate(graph.constant(parts[0]) + graph.constant(parts[1]));
      std::copy_n(total.data(), type.bytes(), static_cast<std::byte*>(elements));
      meet();
    };
    return results(Team({.rank = number, .ranks = 2, .sum = add}));
  };
  auto other = std::async(std::launch::async, rank, 1);
  const Tensor found = rank(0);
  CHECK(found == other.get());
  CHECK(near(found, results(Team()), 1e-6));
}

}  // namespace

TEST_CASE("at any batch size, an evaluation gives what the whole set would as one batch") {
  const std::vector<Metric> metrics{
      {"sum", [](const Var& y, const Var& t) { return sum(abs(y - t)); }},
      {"mean by hand", [](const Var& y, const Var& t) { return sum(abs(y - t)) * (1.0 / y.size(0)); }},
      {"mean of shares", [](const Var& y, const Var& t) { return sum(abs(y - t) / y.size(0)); }},
      {"sum of means", [](const Var& y, const Var& t) { return sum(mean(abs(y - t), {0})); }},
      {"sum and mean", [](const Var& y, const Var& t) { return summed_squares(y, t) + 3 * mean(y) + 1; }},
      {"products", [](const Var& y, const Var& t) { return max(matmul(transpose(y), t)); }},
      {"rmse", [](const Var& y, const Var& t) { return sqrt(squared_error(y, t)); }},
      {"largest", [](const Var& y, const Var& t) { return max(abs(y - t)); }},
      {"least", [](const Var& y, const Var& t) { return min(abs(y - t)); }},
      {"masked", [](const Var& y, const Var& t) { return sum(where(t > 0, y, 0)) / sum(cast(t > 0, y.dtype())); }},
      {"count", [](const Var& y, const Var& t) { return sum(cast(y > t, DType::i64)); }},
      {"r2", [](const Var& y, const Var& t) { return 1 - squared_error(y, t) / variance(t); }},
      {"sum and shares", [](const Var& y, const Var& t) { return summed_squares(y, t) + sum(abs(y) / y.size(0)); }},
      {"sum and deviation",
       [](const Var& y, const Var& t) {
         return summed_squares(y, t) + standard_deviation(y, {0, 1}, {.unbiased = true});
       }},
      {"unbiased", [](const Var& y, const Var&) { return mean(variance(y, {0}, {.unbiased = true})); }},
      {"norm",
       [](const Var& y, const Var& t) { return vector_norm(y - t) / std::sqrt(static_cast<double>(y.size())); }},
      {"centred", [](const Var& y, const Var&) { return mean(abs(y - mean(y, {0}))); }}};
  const Dataset data = eleven_samples();
  Trainer trainer(Sequential{}, summed_squares, Sgd(), {.metrics = metrics});
  const Graph graph;
  const Var y = graph.constant(data.inputs()[0]);
  const Var target = graph.constant(data.target());
  for (const Index batch : {1, 2, 5, 256}) {
    const Metrics found = trainer.evaluate(data, batch);
    CHECK(near(full({}, found.loss), {evaluate(summed_squares(y, target)).item()}));
    for (const Metric& metric : metrics) {
      INFO(metric.name, " in batches of ", batch);
      CHECK(near(full({}, found[metric.name]), {evaluate(metric.mean(y, target)).item()}));
    }
  }
}

TEST_CASE("a sum may be made inside the model, or be of sequences") {
  const Layer with_penalty = [](const Var& x) { return Vars{x, sum(square(x))}; };
  const JointLoss both{[](const Vars& y, const Vars& t) { return summed_squares(y[0], t[0]) + y[1]; }};
  const Dataset plain(full({5, 1}, 2), ones({5, 1}));
  const std::vector steps{ones({2, 1}), ones({20, 1}), ones({9, 1})};
  const Dataset sequences = Dataset::of_sequences(steps, steps);
  const Layer twice = [](const Var& x, const Var&) { return 2 * x; };
  for (const Index batch : {1, 2, 5}) {
    CHECK(Trainer(with_penalty, both, Sgd()).evaluate(plain, batch).loss == 25);
    CHECK(Trainer(twice, summed_squares, Sgd()).evaluate(sequences, batch).loss == 31);
  }
}

TEST_CASE("a loss that compares samples, or that has one batch size, is averaged over the batches") {
  const Dataset data(tensor({4, 1}, {1, 2, 3, 4}), zeros({4}));
  const Loss pairs = [](const Var& y, const Var&) { return mean(matmul(y, transpose(y))); };
  const Loss fixed = [](const Var& y, const Var&) { return mean(reshape(y, {2})); };
  CHECK(Trainer(Sequential{}, pairs, Sgd()).evaluate(data, 2).loss == 7.25);
  CHECK(Trainer(Sequential{}, fixed, Sgd()).evaluate(data, 2).loss == 2.5);
}

TEST_CASE("in a summed loss too, a sample of weight 3 counts as three") {
  const Dataset weighted(tensor({2, 1}, {1, 2}), zeros({2, 1}), tensor({2}, {3, 1}));
  Trainer trainer(Linear(1, {.bias = false, .initializer = init::constant(1)}), summed_squares, Sgd());
  CHECK(trainer.evaluate(weighted, 1).loss == 7);
  CHECK(trainer.evaluate(weighted).loss == 7);
  CHECK(trainer.step(weighted) == 7);
}

TEST_CASE("under sample weights, what is added to a sum counts once") {
  const Dataset weighted(tensor({2, 1}, {1, 2}), zeros({2, 1}), tensor({2}, {3, 1}));
  const Layer net = Linear(1, {.bias = false, .initializer = init::constant(1)});
  const Loss loss = [&](const Var& y, const Var& t) {
    return summed_squares(y, t) + mean(y) + 10 * sum(square(y.graph().parameter(net.parameter("weight"))));
  };
  Trainer trainer(net, loss, Sgd({.rate = 0.01}));
  CHECK(trainer.evaluate(weighted, 1).loss == 7 + 1.25 + 10);
  CHECK(trainer.evaluate(weighted).loss == 7 + 1.25 + 10);
  CHECK(trainer.step(weighted) == 7 + 1.25 + 10);
  CHECK(near(net.parameter("weight").value(), {1 - 0.01 * (14 + 1.25 + 20)}));
}

TEST_CASE("the ranks of a team add a sum up, count a penalty once, and agree on other metrics") {
  double penalty = 0;
  SUBCASE("a sum") {}
  SUBCASE("with a penalty") { penalty = 1; }
  const auto results = [&](const Team& team) {
    const Layer net = Linear(2);
    const Metric largest{"largest", [](const Var& y, const Var& t) { return max(abs(y - t)); }};
    const Metric spread{"spread", [](const Var& y, const Var&) { return mean(variance(y, {0}, {.unbiased = true})); }};
    const Loss loss = [&](const Var& y, const Var& t) {
      return summed_squares(y, t) + penalty * sum(square(y.graph().parameter(net.parameter("weight"))));
    };
    Trainer trainer(net, loss, Sgd(), {.metrics = {largest, spread}, .team = team});
    const History history =
        trainer.fit(eleven_samples(), {.batch = 4, .validation = eleven_samples(), .progress = false});
    return Tensor({5}, history.rows[0]);
  };
  check_two_ranks(results);
}

TEST_CASE("ranks train as one process does with a loss that is no mean or sum, and with sample weights") {
  const std::vector<Metric> losses{
      {"mean", SquaredError()},
      {"rmse", [](Var y, Var t) { return sqrt(squared_error(y, t)); }},
      {"largest", [](Var y, Var t) { return max(abs(y - t)); }},
      {"kinked", [](Var y, Var t) { return abs(mean(y - t)); }},
      {"masked", [](Var y, Var t) { return sum(where(t > 0, square(y), 0)) / (1 + sum(cast(t > 0, y.dtype()))); }},
      {"centred", [](Var y, Var t) { return mean(abs(y - t - mean(y, {0}))); }},
      {"softmax", [](Var y, Var t) { return mean(softmax(y, 0) * t); }},
      {"pairs", [](Var y, Var t) { return mean(logsumexp(matmul(y, transpose(t)), {1})); }}};
  const Tensor x = randn({9, 3, 2}, 1, DType::f64);
  const Tensor target = randn({9, 2}, 2, DType::f64);
  const Dataset weighted(x, target, tensor({9}, {2, 0, 1, 0.5, 3, 1, 0, 2, 0.25}));
  for (std::size_t i = 0; i < losses.size(); ++i) {
    for (const Dataset& data : {Dataset(x, target), weighted}) {
      if (i >= 6 && data.weights() != nullptr) continue;  // they compare samples
      INFO(losses[i].name, data.weights() != nullptr ? " with weights" : "");
      check_two_ranks([&](const Team& team) {
        const Sequential net{BatchNorm(), Flatten(), Linear(2)};
        Trainer trainer(net, losses[i].mean, Sgd({.rate = 0.1}), {.team = team});
        return Tensor({5}, {trainer.step(data), trainer.step(data.select({0})), trainer.step(data.select({2, 3, 4})),
                            trainer.evaluate(data, 4).loss, net.parameter("0.running_var").value().at(0)});
      });
    }
  }
}

TEST_CASE("the history has an epoch's sum of a summed loss") {
  const Dataset data(ones({11, 1}), zeros({11, 1}));
  for (const Index batch : {1, 4, 11}) {
    Trainer trainer(Linear(1, {.bias = false, .initializer = init::constant(2)}), summed_squares, Sgd({.rate = 1e-30}));
    const History history = trainer.fit(data, {.batch = batch, .validation = data, .progress = false});
    CHECK(history["loss"][0] == 44);
    CHECK(history["validation loss"][0] == 44);
  }
}

TEST_CASE("a loss may capture the model's weights, frozen ones, and those that no gradient reaches, but no others") {
  const Layer net = Linear(2);
  const Layer other = Linear(2);
  const Parameter scale = Parameter(ones({})).named("scale");
  const auto step = [&](const Loss& loss) { return Trainer(net, loss, Sgd()).step(eleven_samples()); };
  const Loss through_other = [&](const Var& y, const Var& t) { return squared_error(other(y), t); };
  CHECK_FAILS("the loss uses it, but it is no part of the model", step(through_other));
  CHECK_FALSE(net.parameter("weight").has_value());
  CHECK_FAILS("parameter 'scale': the loss uses it",
              step([&](const Var& y, const Var& t) { return squared_error(y, t) * y.graph().parameter(scale); }));

  CHECK(step([&](const Var& y, const Var&) {
          return sum(square(y.graph().parameter(net.parameter("weight")))) + mean(y * y);
        }) > 0);
  CHECK(step([&](const Var& y, const Var& t) { return squared_error(y, stop_gradient(other(t))); }) > 0);
  other.freeze();
  Trainer trainer(net, through_other, Sgd());
  CHECK(trainer.step(eleven_samples()) > 0);
  other.freeze(false);
  CHECK_FAILS("no part of the model", trainer.step(eleven_samples()));
  CHECK(trainer.evaluate(eleven_samples()).loss > 0);
}

TEST_CASE("ranks refuse a model that needs the samples of the others, and take one that only looks so") {
  const auto step = [](const Layer& middle, const Team& team) {
    return Trainer(Sequential{Linear(2), middle}, SquaredError(), Sgd(), {.team = team}).step(eleven_samples());
  };
  const Layer centred = [](Var x) { return x - mean(x, {0}); };
  const Layer two_views = [](Var x) { return slice(tanh(concatenate({x, 2 * x}, 0)), 0, {x.size(0)}); };
  const Layer steps_first = Sequential{[](Var x) {
                                         return transpose(stack({x, 2 * x}, 2), {2, 0, 1});
                                       },
                                       BatchNorm({.axes = NormAxes::all_but(2)}), [](Var x) { return sum(x, {0}); }};
  check_two_ranks([&](const Team& team) {
    if (team.ranks() > 1) {
      CHECK_FAILS("only its part", step(centred, team));
      CHECK_FAILS("only its part", step(Softmax(0), team));
    }
    const Layer exchanged = [&](Var x) { return x - team.all_sum(sum(x, {0})) / 11; };
    return Tensor({3}, {step(two_views, team), step(steps_first.clone(), team), step(exchanged, team)});
  });
}
