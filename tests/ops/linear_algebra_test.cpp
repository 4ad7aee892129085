#include "support.hpp"

namespace {

Tensor computed(const Var& y, const Device& device = all_devices().back()) {
  return evaluate_all(y, {}, {.device = device})[0];
}

bool is_all_nan(const Tensor& tensor) {
  return tensor.size() > 0 && std::ranges::all_of(tensor.to_vector(), [](double x) { return std::isnan(x); });
}

/// The largest element of a difference, relative to what rounding n terms of the size of `terms` may give.
double in_roundings(const Var& difference, const Var& terms, const Device& device) {
  const double epsilon = terms.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23;
  return computed(max(abs(difference)) / max(terms), device).item() / epsilon;
}

Var gram_matrix(const Var& a) { return matmul(a, transpose(a)) + eye(a.graph(), a.size(-1), a.dtype()); }

}  // namespace

TEST_CASE("solutions and factors leave only rounding, at sizes round the blocks") {
  std::uint64_t seed = 0;
  for (const Index n : {1, 2, 3, 7, 16, 17, 33, 70}) {
    for (const Device& device : all_devices()) {
      Dice dice(++seed);
      const DType dtype = seed % 2 == 0 ? DType::f32 : DType::f64;
      const auto columns = dice.pick<Index>({1, 3, 16, 67, 150});
      const bool is_batch = dice.roll(2) == 0;
      INFO(n, " by ", columns, " in ", dtype, " on ", describe(device));
      const Graph graph;
      const Var a = graph.constant(randn(is_batch ? Shape{3, n, n} : Shape{n, n}, seed, dtype));
      const Var b = graph.constant(randn({3, n, columns}, seed + 1000, dtype));
      const auto check_solution = [&](const Var& matrix, const Var& x) {
        CHECK(in_roundings(matmul(matrix, x) - b, matmul(abs(matrix), abs(x)), device) < 8);
      };
      check_solution(a, solve(a, b));
      const Var gram = gram_matrix(a);
      const Var l = cholesky(gram);
      CHECK(in_roundings(matmul(l, transpose(l)) - gram, gram, device) < 8);
      CHECK(computed(max(abs(triu(l, 1))), device).item() == 0);
      const Var logarithm = 2 * sum(log(diagonal(l)), -1);
      CHECK(computed(max(abs(matmul(gradient(logarithm, gram), gram) - eye(graph, n, dtype))), device).item() <
            (dtype == DType::f32 ? 1e-3 : 1e-11));
      CHECK(in_roundings(log_determinant(gram) - logarithm, logarithm + n, device) < 30);

      const TriangularOptions options{.lower = dice.roll(2) == 0, .transposed = dice.roll(2) == 0};
      const Var triangle = options.lower ? l : transpose(l);
      const Var with_junk = where(equal(triangle, 0), not_a_number, triangle);
      check_solution(options.transposed ? transpose(triangle) : triangle, solve_triangular(with_junk, b, options));
    }
  }
}

TEST_CASE("gradients pass the checker beyond one block") {
  const auto function = [](const Var& a, const Var& b) {
    return solve(a + 8 * eye(a.graph(), 19, a.dtype()), matmul(cholesky(gram_matrix(a)), b)) * log_determinant(a);
  };
  const GradientReport report =
      check_gradients(function, {randn({19, 19}, 1, DType::f64), randn({19, 2}, 2, DType::f64)},
                      {.second_order = true, .device = all_devices().back(), .forward_mode = true});
  CHECK_MESSAGE(report, report);
}

TEST_CASE("a singular matrix gives NaN, though rounding leaves it a pivot") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Graph graph;
    Vars singular{graph.constant(tensor({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9}, dtype)),
                  graph.constant(tensor({3, 3}, {0.3, 0, 0, 0.7, 0, 0, 1.1, 1.3, 1.7}, dtype)),
                  graph.constant(tensor({2, 2}, {1, not_a_number, 0, 1}, dtype)), graph.constant(zeros({1, 1}, dtype))};
    for (const Index n : {2, 3, 5, 20}) {  // products of integers, and so exactly singular
      const auto factor = [&](std::uint64_t seed) {
        return round(5 * graph.constant(randn({200, n, n - 1}, seed, dtype)));
      };
      singular.push_back(matmul(factor(1), transpose(factor(2))));
    }
    for (const Var& a : singular) {
      INFO(a.type());
      CHECK(is_all_nan(computed(solve(a, ones({a.size(-1)}, dtype)))));
      CHECK(is_all_nan(computed(inverse(a))));
      CHECK(is_all_nan(computed(log_determinant(a))));
      CHECK(is_all_nan(computed(cholesky(matmul(a, transpose(a))))));
      CHECK(is_all_nan(computed(gradient(log_determinant(a), a))));
    }
    CHECK(computed(determinant(graph.constant(tensor({2, 2}, {0, 2, 0, 4}, dtype)))).item() == 0);
    CHECK(
        is_all_nan(computed(solve_triangular(tensor({2, 2}, {1, 0, 1, 0}, dtype), graph.constant(ones({2}, dtype))))));
  }
}

TEST_CASE("an indefinite matrix has no Cholesky factor, and spoils no other of its batch") {
  const Var a = Graph().constant(tensor({4, 2, 2}, {4, 2, 2, 10, 1, 2, 2, 1, 2, 2, 2, 2, 0.1, 0.2, 0.2, 0.4}));
  const Var l = cholesky(a);
  CHECK(near(computed(l[0]), {2, 0, 1, 3}));
  CHECK(is_all_nan(computed(slice(l, 0, {1}))));
  CHECK(is_all_nan(computed(slice(gradient(l, a), 0, {1}))));
  CHECK(near(computed(gradient(l, a)[0]), {1.0 / 6, 1.0 / 6, 1.0 / 6, 1.0 / 6}));
  CHECK(near(computed(inverse(a)[0]), {10.0 / 36, -2.0 / 36, -2.0 / 36, 4.0 / 36}));
}

TEST_CASE("a singular matrix that is not chosen passes no derivative") {
  const std::map<std::string, std::function<Var(const Var&)>> functions{
      {"solve", [](const Var& a) { return solve(a, a[0]); }},
      {"solve_triangular", [](const Var& a) { return solve_triangular(a, a[0]); }},
      {"inverse", [](const Var& a) { return inverse(a); }},
      {"cholesky", [](const Var& a) { return solve_triangular(cholesky(a), a); }},
      {"log_determinant", [](const Var& a) { return log_determinant(a); }},
      {"determinant", [](const Var& a) { return determinant(a); }}};
  const Var k = Graph().constant(ones({2, 1}));
  const Var a = k * tensor({2, 2, 2}, {2, 1, 1, 3, 0, 0, 0, 0});
  for (const auto& entry : functions) {
    INFO(entry.first);
    const Var y = entry.second(a);
    const Tensor expected = computed(gradient(square(entry.second(slice(a, 0, {0, 1}))), k));
    CHECK(near(computed(gradient(square(y[0]), k)), expected, 1e-6));
    CHECK(near(computed(gradient(square(where(abs(y) > 0, y, 0)), k)), expected, 1e-6));
    CHECK(is_all_nan(computed(gradient(y, k))));
  }
}

TEST_CASE("a matrix that is only badly scaled is not singular") {
  const Graph graph;
  const Var a = graph.constant(tensor({3, 3}, {1, 1, 0, 1, 2, 1, 1, 0, 3}));
  const Var scales = graph.constant(tensor({3}, {1e12, 1, 1e-12}));
  const Var x = graph.constant(tensor({3}, {1, 2, 3}));
  CHECK(near(computed(solve(a * reshape(scales, {3, 1}), matmul(a, x) * scales)), {1, 2, 3}, 1e-5));
  CHECK(near(computed(solve(a * scales, matmul(a, x)) * scales), {1, 2, 3}, 1e-5));
  CHECK(near(computed(solve(tensor({2, 2}, {1, 1e8, 1, 1}), graph.constant(tensor({2}, {1e8, 2})))), {1, 1}));
  CHECK(near(computed(determinant(eye(graph, 4) * tensor({4}, {1e30, -1e-30, 1e30, 1e-30}))), {-1}, 1e-4));
  CHECK(near(computed(log_determinant(3e38 * eye(graph, 2))), {2 * std::log(3e38)}));
  CHECK(near(computed(cholesky(eye(graph, 2) * tensor({2}, {1e30, 2e-38})) / tensor({2}, {1e15, 1e-19})),
             {1, 0, 0, std::sqrt(2)}));
  CHECK(computed(solve(tensor({2, 2}, {3, 5, 0, 7}), graph.constant(tensor({2}, {13, 14})))) == tensor({2}, {1, 2}));
  CHECK(near(computed(log_determinant(a * 1e30)), {std::log(4e90)}));
  CHECK(near(computed(inverse(a * 1e-30)[0] * 1e-30), {1.5, -0.75, 0.25}));
}

TEST_CASE("a matrix is factored once for its solutions, its determinant and their gradients") {
  if (testing_gpu()) return;
  for (const Index blocks : {1, 20}) {
    const Graph graph;
    const Var a = graph.input("a", {16 * blocks, 16 * blocks});
    const Var loss = sum(solve(a, graph.input("b", {16 * blocks}))) + log_determinant(a) + trace(inverse(a));
    CHECK(count_ops(compile({loss, gradient(loss, a)}), "lu") == blocks);
  }
}

TEST_CASE("linear algebra in a scan is that of its steps") {
  const auto step = [](const Var& x, const Var& a) { return solve(cholesky(gram_matrix(a)), x) * determinant(a); };
  const auto looped = [&](const Var& x, const Var& all) {
    return scan([&](const Vars& carried, const Vars& a) { return Scanned{{step(carried[0], a[0])}}; }, {x}, {all})
        .carried[0];
  };
  const auto unrolled = [&](const Var& x, const Var& all) { return step(step(step(x, all[0]), all[1]), all[2]); };
  const std::vector inputs{randn({4, 2}, 1, DType::f64), randn({3, 4, 4}, 2, DType::f64)};
  CHECK(near(run(looped, inputs), run(unrolled, inputs), 1e-12));
}

TEST_CASE("empty matrices and batches") {
  const Graph graph;
  const Var none = graph.constant(zeros({0, 0}));
  CHECK(computed(solve(none, zeros({0, 2}))).shape() == Shape{0, 2});
  CHECK(computed(cholesky(none)).shape() == Shape{0, 0});
  CHECK(computed(log_determinant(none)).item() == 0);
  CHECK(computed(determinant(none)).item() == 1);
  CHECK(computed(inverse(graph.constant(zeros({0, 3, 3})))).shape() == Shape{0, 3, 3});
  CHECK(computed(solve(eye(graph, 3), zeros({3, 0}))).shape() == Shape{3, 0});
  CHECK(computed(diagonal(eye(graph, 3), 5)).shape() == Shape{0});
}

TEST_CASE("linear algebra refuses what does not fit") {
  const Graph graph;
  const Var a = graph.input("a", {2, 3, 3});
  CHECK_FAILS("cholesky(f32[2,3]): needs square matrices", cholesky(graph.input("wide", {2, 3})));
  CHECK_FAILS("b must be [..., 3, columns] or [3]", solve(a, zeros({2, 3})));
  CHECK_FAILS("solve(f32[2,3,3], f64[3])", solve(a, zeros({3}, DType::f64)));
  CHECK_FAILS("solve(f32[2,3,3], f32[4,3,1])", solve(a, zeros({4, 3, 1})));
  CHECK_FAILS("inverse(i64[3,3])", inverse(eye(graph, 3, DType::i64)));
  CHECK_FAILS("the last axis must have size 3", cross(a, zeros({1})));
}

TEST_CASE("the search for NaN names a singular matrix, and passes a regular one") {
  const auto guarded = [](const Var& y) { return evaluate_all(y, {}, {.debug = {.guard_nan = true}})[0]; };
  const Graph graph;
  CHECK(near(guarded(inverse(cholesky(4 * eye(graph, 2)))), {0.5, 0, 0, 0.5}));
  CHECK_FAILS("singular matrix", guarded(inverse(graph.constant(ones({2, 2})))));
  CHECK_FAILS("singular matrix", guarded(inverse(graph.constant(tensor({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9})))));
}
