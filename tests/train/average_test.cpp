#include "support.hpp"

TEST_CASE("an average starts at its model and follows it, frozen or not") {
  for (const Device& device : all_devices()) {
    const Layer model = Sequential{Linear(3), BatchNorm()};
    const WeightAverage average(model, {.decay = 0.75, .device = device});
    const Var x = Graph().constant(randn({4, 2}, 1));
    CHECK_FAILS("apply the model to an input first", average(x));
    const Var loss = sum(exp(model(x)));
    Program step = Sgd({.rate = 0.1}).minimize(loss, model.parameters(), {.device = device});
    CHECK(evaluate(average(x)) == evaluate(model(Graph(Phase::inference).constant(randn({4, 2}, 1)))));

    const TensorFile before = weights_of(model);
    step.fprop();
    model.freeze();
    average.update();
    const TensorFile after = weights_of(model);
    for (const auto& entry : weights_of(average).tensors) {
      const Tensor& old = before[entry.first];
      const Tensor& now = after[entry.first];
      const double share = is_floating(old.dtype()) ? 0.25 : 1;
      CHECK(near(entry.second, generate(old.type(), [&](Index i) { return std::lerp(old.at(i), now.at(i), share); }),
                 1e-6));
    }
    average.set_decay(0);
    average.update();
    CHECK(weights_of(average).tensors == after.tensors);
    CHECK_FAILS("all parameters are frozen",
                Sgd().minimize(sum(average(Graph().constant(ones({4, 2})))), average.parameters()));
  }
  CHECK_FAILS("from 0 to 1", WeightAverage(Linear(1), {.decay = 1.5}));
}

TEST_CASE("a trainer keeps an average, which resumes with its fit") {
  const ScratchFolder folder;
  const auto fit = [&](Index epochs, const char* file) {
    const Layer net = Sequential{Linear(4), Dropout(0.1), Linear(1)};
    const WeightAverage average(net, {.decay = 0.9});
    Trainer(net, SquaredError(), Adam({.rate = 0.1}), {.average = average})
        .fit({randn({20, 3}, 1), randn({20, 1}, 2)},
             {.epochs = epochs, .batch = 8, .checkpoint = folder.path() / file, .progress = false});
    CHECK(Predictor(average)(ones({1, 3})) != Predictor(net)(ones({1, 3})));
    return weights_of(average).tensors;
  };
  fit(1, "broken");
  CHECK(fit(3, "broken") == fit(3, "unbroken"));
}

TEST_CASE("a checkpoint holds several models, loose parameters and their optimizers") {
  struct Agent {
    Layer actor = Linear(2), critic = Linear(1);
    WeightAverage target{critic};
    Parameter scale{ones({})};
    Random random{1};
    Adam first{}, second{};

    NamedParts parts() const {
      return {{"actor", actor}, {"critic", critic}, {"target", target}, {"scale", scale}, {"random", random}};
    }
    void step() const {
      const Var x = random.normal(Graph(), {4, 2});
      const Var value = critic(x);
      first.minimize(mean(square(value - target(x) - 1)), critic.parameters()).fprop();
      const Var other = random.normal(Graph(), {4, 2});
      second.minimize(mean(critic(actor(other)) * other.graph().parameter(scale)), {actor.parameter("weight"), scale})
          .fprop();
      target.update();
    }
    TensorFile saved() const { return make_checkpoint(parts(), {first, second}); }
  };
  const Agent unbroken;
  unbroken.step();
  const Agent resumed;
  restore_checkpoint(resumed.parts(), {resumed.first, resumed.second}, unbroken.saved());
  unbroken.step();
  resumed.step();
  CHECK(resumed.saved().tensors == unbroken.saved().tensors);
  const Layer alone = Linear(2);
  load_weights(alone, unbroken.saved(), {.prefix = "actor."});
  CHECK(values_of(alone) == values_of(unbroken.actor));
}

TEST_CASE("a program of updates alone") {
  const Parameter count(zeros({}), Role::state);
  const Graph graph;
  CHECK_FAILS("would do nothing", compile(graph));
  graph.update(count, graph.parameter(count) + 1);
  Program program = compile(graph, {.device = all_devices().back()});
  program.fprop();
  program.fprop();
  CHECK(count.value().item() == 2);
}
