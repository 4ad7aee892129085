#include "support.hpp"

TEST_CASE("a lambda's parts are named, trained and cloned") {
  const LambdaLayer model(
      {{"body", Linear(2)}, {"gain", Parameter(full({}, 2))}, {"noise", Random(1)}},
      [](const NamedParts& my, const Var& a, const Var& b) {
        return Vars{my["body"](a) * a.graph().parameter(my.parameter("gain")), dropout(b, 0.5, my.random("noise"))};
      });
  const Var x = Graph().constant(ones({1, 2}));
  const Var y = model.call({x, x})[0];
  std::string names;
  for (const Parameter& parameter : model.parameters()) names += parameter.name() + " ";
  CHECK(names == "gain body.weight body.bias ");

  const Layer copy = model.clone();
  const Var of_copy = copy.call({x, x})[0];
  CHECK(evaluate(of_copy) == evaluate(y));
  copy.parameter("gain").set(zeros({}));
  CHECK(near(evaluate(of_copy), {0, 0}));
  CHECK(evaluate(of_copy) != evaluate(y));
  CHECK_FAILS("does not take 1 input", model(x));
  CHECK_FAILS(
      "no layer 'bdoy' among the parts. They have: body",
      LambdaLayer({{"body", ReLU()}}, [](const NamedParts& my, const Vars& all) { return my["bdoy"].call(all); })(x));
}

TEST_CASE("a clone of a lambda does not go on with a layer that it has captured") {
  const Layer inner = Linear(2);
  const LambdaLayer model({{"inner", inner}}, [=](const NamedParts&, const Var& x) { return inner(x); });
  const Var x = Graph().constant(ones({1, 2}));
  model(x);
  CHECK_FAILS("is not among its parts", model.clone()(x));
}

TEST_CASE("a copy of a model never goes on with a part of the original that a function has captured") {
  const Layer shared = Linear(2);
  const Layer by_layer = [=](const Var& x) { return shared(x); };
  const Layer by_weight = [=](const Var& x) { return matmul(x, x.graph().parameter(shared.parameter("weight"))); };
  for (const Layer& again : {by_layer, by_weight}) {
    const Sequential model{shared, again};
    const Var x = Graph().constant(ones({1, 2}));
    model(x);  // after which the graph has read all of the original
    constexpr const char* refusal = "uses the '0.weight' of that model, which a function has captured";
    CHECK_FAILS(refusal, WeightAverage(model)(x));
    CHECK_FAILS(refusal, model.clone()(x));
    CHECK_FAILS(refusal, model.clone().clone()(x));
    CHECK_FAILS(refusal, model.clone().layer("1")(x));
    CHECK_FAILS(refusal, run_layer(Residual(model, model.clone()), {ones({1, 2})}));
  }
}

TEST_CASE("clones may share a layer that is no part of their original") {
  const Layer shared = Linear(2);
  const Sequential block{Linear(2), [=](const Var& x) { return shared(x); }};
  const Sequential model{shared, block.clone(), block.clone()};
  CHECK(run_layer(model, {ones({1, 2})}).gradients.size() == 7);
}
