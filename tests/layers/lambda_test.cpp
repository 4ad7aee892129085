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
