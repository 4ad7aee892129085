#include <cotan/train/detail/line_search.hpp>

#include "support.hpp"

namespace {

Var rosenbrock(const Var& x) {
  const Var head = slice(x, 0, {0, -1});
  return sum(100 * square(slice(x, 0, {1}) - square(head)) + square(1 - head));
}

}  // namespace

TEST_CASE("the line search meets the strong Wolfe conditions from any first step") {
  using detail_::LinePoint;
  // The first two are Moré and Thuente's, and the last has a wall.
  const std::vector<std::function<LinePoint(double)>> lines{
      [](double t) {
        return LinePoint{t, -t / (t * t + 2), (t * t - 2) / std::pow(t * t + 2, 2)};
      },
      [](double t) {
        return LinePoint{t, std::pow(t + 0.004, 5) - 2 * std::pow(t + 0.004, 4),
                         std::pow(t + 0.004, 3) * (5 * t - 7.98)};
      },
      [](double t) {
        return LinePoint{t, -3 * t - std::log(1 - t), -3 + 1 / (1 - t)};
      }};
  for (const auto& line : lines) {
    for (const double first : {1e-6, 1e-3, 0.1, 1.0, 10.0, 1e3}) {
      const LinePoint start = line(0);
      const LinePoint found = detail_::search_line(line, start, first).value();
      CHECK(found.loss <= start.loss + 1e-4 * found.step * start.slope);
      CHECK(std::abs(found.slope) <= 0.9 * -start.slope);
    }
  }
}

TEST_CASE("L-BFGS solves Rosenbrock's function in few evaluations") {
  for (const Index size : {2, 30}) {
    const Parameter x(generate({DType::f64, {size}}, [](Index i) { return i % 2 == 0 ? -1.2 : 1; }));
    const LbfgsResult result =
        minimize_lbfgs(rosenbrock(Graph().parameter(x)), {x}, {}, {.device = all_devices().back()});
    CHECK(result.end == LbfgsEnd::converged);
    CHECK(near(x.value(), ones({size}, DType::f64), 1e-9));
    CHECK(result.evaluations < 60 + 7 * size);
  }
}

TEST_CASE("L-BFGS takes data and parameters of both dtypes, and leaves frozen ones and state alone") {
  const Layer net = Sequential{Linear(4), BatchNorm(), Dropout(0.1), Linear(1)};
  const Parameter offset(zeros({}, DType::f64));
  const Var x = Graph().input("x", {4, 3});
  const Var loss = cast(mean(square(net(x) - 3)), DType::f64) + square(x.graph().parameter(offset) - 2);
  Parameters all = net.parameters();
  all.push_back(offset);
  all[0].frozen().set(true);
  const Tensor frozen = all[0].value();
  const LbfgsResult result = minimize_lbfgs(loss, all, {{x, randn({4, 3}, 1)}});
  CHECK(result.loss < 1e-9);
  CHECK(result.loss == evaluate(loss, {{x, randn({4, 3}, 1)}}).item());
  CHECK(near(offset.value(), {2}, 1e-4));
  CHECK(all[0].value() == frozen);
  CHECK(net.parameter("1.running_mean").value() == zeros({4}, net.parameter("1.running_mean").value().dtype()));
}

TEST_CASE("L-BFGS backs away from NaN, and ends on a point that it accepted") {
  const Parameter x(full({}, 0.1, DType::f64));
  const Var v = Graph().parameter(x);
  CHECK(minimize_lbfgs(100 * v - log(v), {x}).loss == doctest::Approx(1 + std::log(100)));
  x.set(full({}, 3, DType::f64));
  CHECK(minimize_lbfgs(abs(v - 0.3) + v / 2, {x}).end == LbfgsEnd::stalled);
  CHECK(near(x.value(), {0.3}, 1e-9));
  CHECK(minimize_lbfgs(exp(v), {x}, {}, {.iterations = 2}).end == LbfgsEnd::out_of_iterations);
  double seen = 0;
  const auto stop = [&](Index, double) { return (seen = x.value().item()) > 0; };
  CHECK(minimize_lbfgs(exp(v), {x}, {}, {.after_iteration = stop}).end == LbfgsEnd::stopped);
  CHECK(x.value().item() == seen);
  CHECK_FAILS("not finite where L-BFGS starts", minimize_lbfgs(log(v), {x}));
  x.set(full({}, 0.5, DType::f64));
  const Var table = v.graph().constant(zeros({1}, DType::f64));
  CHECK_FAILS("index 1 is outside", minimize_lbfgs(gather(table, 0, cast(v, DType::i64)) - v, {x}));
  CHECK(x.value().item() == 0.5);
}

TEST_CASE("parameters go to a vector and back") {
  const Parameters both{Parameter(tensor({1, 2}, {1, 2})), Parameter(full({}, 3, DType::f64))};
  CHECK(parameters_to_vector(both) == std::vector<double>{1, 2, 3});
  const Graph graph;
  const Var slope =
      flat_gradient(cast(sum(square(graph.parameter(both[0]))), DType::f64) - graph.parameter(both[1]), both);
  vector_to_parameters(std::array{4.0, 5.0, 6.0}, both);
  CHECK(near(evaluate(slope), {8, 10, -1}));
  CHECK_FAILS("have 3 elements, but the vector has 2", vector_to_parameters(std::array{0.0, 0.0}, both));
  CHECK(parameters_to_vector(both) == std::vector<double>{4, 5, 6});
}
