// A choice that is not taken passes no derivative, and a true singularity still shows.
#include "support.hpp"

namespace {

using Unary = Var (*)(const Var&);

struct OwnLogarithm {
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& x) { return {log(x[0])}; }
  static Vars bprop(const Adjoint& g) { return {1 / g.x() * g.dy()}; }
};

/// Its gradient comes from forward mode, whose seeds are zeros too.
struct SineByForwardMode {
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& x) { return {sin(x[0])}; }
  static Vars bprop(const Adjoint& g) { return {jvp(sin(g.x()), g.x(), g.dy())}; }
};

/// The slope of the sum of a function, by each way that there is to ask for it.
std::vector<Tensor> slopes_of(Unary function, const Tensor& point) {
  const Graph graph;
  const Var x = graph.input("x", point.shape());
  const Var y = sum(function(x));
  const Var each = vmap([&](const Var& one) { return gradient(function(one), one); }, stack({x, x}, 0))[0];
  return evaluate_all({gradient(y, x), jacobian(y, x, {.mode = JacobianMode::forward}), select(each, 0, 1)},
                      {{x, point}});
}

}  // namespace

TEST_CASE("a choice that is not taken passes no derivative") {
  struct Case {
    const char* name;
    Unary function;
    double slope;  // at 4. At 0 the other choice is taken.
  };
  using V = const Var&;
  // clang-format off
  const std::vector<Case> cases{
      {"log", [](V x) { return where(x > 0, log(x), 0); }, 0.25},
      {"the second choice", [](V x) { return where(x <= 0, 0, 1 / x); }, -1.0 / 16},
      {"a chain", [](V x) { return where(x > 0, 1 - 3 * x * log(sqrt(x)) / 2, 0); }, -0.75 * (std::log(4) + 1)},
      {"nested choices", [](V x) { return where(x > 0, where(x < 9, 2 * log(x), sqrt(x)), 0); }, 0.5},
      {"two readers", [](V x) { const Var h = log(x); return where(x > 0, h, 0) + where(x > 1, 2 * h, 0); }, 0.75},
      {"movements", [](V x) { return where(reshape(x, {2, 1}) > 0, transpose(reshape(log(x), {1, 2})), 0); }, 0.25},
      {"a sum", [](V x) { return where(x > 0, mean(log(stack({x, x, x}, 1)), {1}), 0); }, 0.25},
      {"a broadcast", [](V x) { return where(x > 0, max(x) / x * x, 0); }, 1},
      {"casts", [](V x) { return where(x > 0, cast(log(cast(x, DType::f64)), DType::f32), 0); }, 0.25},
      {"an op of one's own", [](V x) { return where(x > 0, apply(OwnLogarithm{}, sqrt(x)), 0); }, 0.125},
      {"a row's maximum", [](V x) { return where(x > 0, max(log(stack({x, x / 2}, 1)), {1}), 0); }, 0.25},
      {"a running sum", [](V x) { return where(x > 0, cumsum(log(x), 0, {.reverse = true}), 0); }, 0.25},
      {"maximum", [](V x) { return maximum(log(x), -100); }, 0.25},
      {"clip", [](V x) { return clip(1 / x, 0, 10); }, -1.0 / 16},
      {"relu after", [](V x) { return relu(log(x)); }, 0.25},
      {"relu before", [](V x) { return sqrt(relu(x - 3)); }, 0.5},
      {"clip before", [](V x) { return sqrt(clip(x - 3, 0, 9)); }, 0.5},
      {"max", [](V x) { return max(sqrt(x)); }, 0.25},
      {"max pool", [](V x) { return max_pool(reshape(log(x), {1, 1, 2}), 2); }, 0.25},
      {"a slice", [](V x) { return slice(x * log(x), 0, {1}); }, std::log(4) + 1},
      {"top_k", [](V x) { return top_k(log(x), 1).values; }, 0.25},
      {"padding", [](V x) { return sqrt(pad(slice(x, 0, {1}), {1}, {1})); }, 0.25},
  };
  // clang-format on
  for (const Case& one : cases) {
    for (const Tensor& slope : slopes_of(one.function, tensor({2}, {0, 4})))
      CHECK_MESSAGE(near(slope, {0, one.slope}), one.name);
  }
}

TEST_CASE("a choice reaches back through a linear upsample, which takes only floats") {
  const Graph graph;
  const Var x = graph.constant(tensor({1, 1, 4}, {1, 4, 16, 0}));
  const UpsampleOptions linear{.interpolation = Interpolation::linear};
  const Var chosen = where(arange(graph, 8) < 4, upsample(sqrt(x), 2, linear), 0);
  CHECK(near(evaluate(gradient(sum(chosen), x)), {2.0 / 2, 1.75 / 4, 0.25 / 8, 0}));
  CHECK_FAILS("upsample", upsample(cast(x, DType::i64), 2, linear));
}

TEST_CASE("missing values under a mask do not reach a weight") {
  const Graph graph;
  const Var w = graph.input("w", {});
  const Var x = graph.constant(tensor({3}, {1, not_a_number, 2}));
  const Var loss = sum(where(is_finite(x), square(tanh(w * x) - x), 0));
  CHECK(near(evaluate(gradient(loss, w), {{w, tensor({}, {0})}}), {-10}));
}

TEST_CASE("masks hold in a Jacobian of either mode, in a Hessian and in a loop") {
  const Graph graph;
  const Var x = graph.input("x", {2});
  const Feed feed{{x, tensor({2}, {-3, 4})}};
  for (const Var& y : {tile(sqrt(relu(x)), {2}), sqrt(tile(relu(x), {2})), sqrt(relu(tile(x, {2})))}) {
    const std::vector<double> slopes = evaluate(jacobian(y, x), feed).to_vector();
    CHECK(slopes == std::vector<double>{0, 0, 0, 0.25, 0, 0, 0, 0.25});
  }
  for (const JacobianMode mode : {JacobianMode::forward, JacobianMode::reverse})
    CHECK(near(evaluate(hessian(sum(where(x > 0, sqrt(x), 0)), x, {mode}), feed), {0, 0, 0, -1.0 / 32}));

  const auto step = [](const Vars& total, const Vars& one) -> Scanned {
    return {{total[0] + where(one[0] > 0, sqrt(one[0]), 0)}, {}};
  };
  const Var total = scan(step, {graph.constant(0, DType::f32)}, {x}, {.axis = 0}).carried[0];
  CHECK(near(evaluate(gradient(total, x), feed), {0, 0.25}));
}

TEST_CASE("a true singularity is not hidden, also in a choice that is taken") {
  for (const Unary function : {+[](const Var& x) { return square(sqrt(x)); },
                               +[](const Var& x) { return where(x >= 0, square(sqrt(x)), 0); }}) {
    for (const Tensor& slope : slopes_of(function, tensor({2}, {0, 4}))) CHECK(std::isnan(slope.at(0)));
  }
}

TEST_CASE("the seeds of forward mode inside a bprop are no mask") {
  const auto sine = [](const Var& x) { return apply(SineByForwardMode{}, x); };
  for (const Tensor& slope : slopes_of(sine, tensor({2}, {0, 4}))) CHECK(near(slope, {1, std::cos(4)}));
  CHECK(near(run(sine, {full({}, 4)}, {}, ones({})).gradients[0], {std::cos(4)}));
}
