// The edges of the ops that round, rank, scatter and draw. Their ordinary values are rows of the op table.
#include "support.hpp"

namespace {

constexpr Index most = std::numeric_limits<Index>::max();
constexpr Index least = std::numeric_limits<Index>::min();

Tensor integers(const std::vector<Index>& values) { return {{std::ssize(values)}, values}; }

/// On every device, and from the lowerings.
template <FunctionOfVars F>
void check_gives(const F& function, const std::vector<Tensor>& inputs, const Tensor& expected, double tolerance = 0) {
  std::vector<CompileOptions> ways{lowered()};
  for (const Device& device : all_devices()) ways.push_back({.device = device});
  for (const CompileOptions& options : ways) {
    INFO(describe(options.device));
    const Graph graph;
    Feed feed;
    Vars vars;
    for (const Tensor& input : inputs)
      feed.emplace_back(vars.emplace_back(graph.input("x", input.shape(), input.dtype())), input);
    const Tensor found = evaluate_all(detail_::call_with(function, vars), feed, options)[0];
    if (is_floating(expected.dtype())) CHECK(near(found, expected, tolerance));
    if (!is_floating(expected.dtype())) CHECK(found == expected);
  }
}

}  // namespace

TEST_CASE("rounding, sign, log1p and atan2 agree with the C library at the edges") {
  const std::vector<double> edges{0,     -0.0,   0.5,       -0.5,         1.5,  2.5,  -2.5, 0.49999997,
                                  -1,    -1.5,   8388607.5, 3e9,          -3e9, 1e19, 1e30, -1e30,
                                  1e-30, -1e-30, 1e-9,      0x1p52 - 0.5, 3e38, inf,  -inf, not_a_number};
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = tensor({std::ssize(edges)}, edges, dtype);
    const auto each = [&](double (*function)(double)) {
      return generate(x.type(), [&](Index i) { return function(x.at(i)); });
    };
    check_gives([](Var v) { return floor(v); }, {x}, each(std::floor));
    check_gives([](Var v) { return ceil(v); }, {x}, each(std::ceil));
    check_gives([](Var v) { return round(v); }, {x}, each(std::nearbyint));
    check_gives([](Var v) { return sign(v); }, {x},
                each([](double v) { return v == 0 || std::isnan(v) ? v : std::copysign(1, v); }));
    check_gives([](Var v) { return log1p(v); }, {x}, each(std::log1p), 1e-6);
    check_gives([](Var v) { return log1p(v) / v; }, {tensor({2}, {1e-30, -1e-9}, dtype)}, ones({2}, dtype), 1e-6);
    check_gives([](Var v) { return atan2(v, -v); }, {x}, each([](double v) { return std::atan2(v, -v); }), 1e-6);
  }
}

TEST_CASE("gradients at zero, at a bound and far from 1") {
  const auto slope = [](Var (*function)(const Operand&), const Tensor& x) {
    return run([=](Var v) { return function(v); }, {x}, {}, ones({})).gradients[0];
  };
  CHECK(near(slope(vector_norm, zeros({3})), {0, 0, 0}));
  CHECK(near(slope(standard_deviation, full({3}, 7)), {0, 0, 0}));
  for (const double scale : {1e-30, 1e30}) {
    const Tensor x = tensor({2}, {3 * scale, -4 * scale});
    check_gives([=](Var v) { return vector_norm(v) / scale; }, {x}, full({}, 5), 1e-6);
    CHECK(near(slope(vector_norm, x), {0.6, -0.8}));
    check_gives([=](Var v) { return gradient(atan2(select(v, 0, 0), select(v, 0, 1)), v) * scale; }, {x},
                tensor({2}, {-0.16, -0.12}), 1e-6);
  }
  check_gives([](Var v) { return gradient(atan2(v, v * 2), v); }, {zeros({1})}, zeros({1}));
  check_gives([](Var v) { return gradient(clip(v, 0, 1), v); }, {tensor({4}, {-1, 0, 0.5, 1})},
              tensor({4}, {0, 0.5, 1, 0.5}));
  check_gives([](Var v) { return gradient(floor(v), v); }, {ones({2})}, zeros({2}));
}

TEST_CASE("arithmetic on integers is exact") {
  const Tensor x = integers({most - 1, least, most, -7, 7});
  check_gives([](Var v) { return v / 2; }, {x}, integers({most / 2, least / 2, most / 2, -3, 3}));
  check_gives([](Var a, Var b) { return a / b; }, {x, integers({most, -1, most - 1, -2, 9})},
              integers({0, least, 1, 3, 0}));
  check_gives([](Var v) { return clip(v, -5, most - 1); }, {x}, integers({most - 1, -5, most - 1, -5, 7}));
  check_gives([](Var v) { return abs(v) * sign(v); }, {x}, x);
  check_gives(
      [](Var v) {
        return stack({sum(v), max(v), min(v), argmax(v, {0}), argmin(v, {0})}, 0);
      },
      {x}, integers({most - 2, most, least, 2, 1}));
  check_gives([](Var v) { return cumsum(v, 0); }, {x}, integers({most - 1, -2, most - 2, most - 9, most - 2}));
  check_gives([](Var v, Var ids) { return segment_sum(v, ids, 3); }, {x, integers({0, 0, 2, 2, 0})},
              integers({5, 0, most - 7}));
  const Var v = Graph().constant(x);
  CHECK_FAILS("divided by zero", evaluate(v / (v - 7)));
  CHECK_FAILS("divided by zero", evaluate(v / 0));
}

TEST_CASE("a running sum does not stall") {
  check_gives([](Var v) { return slice(cumsum(v, 0), 0, {-1}); },
              {generate({DType::f32, {1001}}, [](Index i) { return i == 0 ? 0x1p24 : 1; })}, full({1}, 0x1p24 + 1000));
}

TEST_CASE("top_k puts NaN first, and the earlier of equal elements") {
  const Tensor x = tensor({7}, {1, -inf, not_a_number, 1, inf, -inf, not_a_number});
  check_gives([](Var v) { return top_k(v, 7).indices; }, {x}, integers({2, 6, 4, 0, 3, 1, 5}));
  check_gives([](Var v) { return top_k(v, 5, {.largest = false}).indices; }, {x}, integers({2, 6, 1, 5, 0}));
  check_gives([](Var v) { return top_k(v, 3, {.largest = false}).values; }, {integers({most, least, most - 1, most})},
              integers({least, most - 1, most}));
  check_gives([](Var v) { return top_k(v, 0).values; }, {x}, zeros({0}));
  CHECK_FAILS("cannot take 8 of 7", top_k(Graph().constant(x), 8));
}

TEST_CASE("an index outside its axis is an error, and does not reach the next row") {
  const Graph graph;
  const Var x = graph.constant(tensor({2, 2}, {1, 2, 3, 4}));
  const auto column = [&](Index first) { return graph.constant(Tensor({2, 1}, {first, Index{0}})); };
  CHECK(near(evaluate(take_along_axis(x, 1, column(-1))), {2, 3}));
  CHECK_FAILS("take_along_axis(i64[2], i64[2,1]): index 2 is outside the 2 entries",
              evaluate(take_along_axis(x, 1, column(2))));
  CHECK_FAILS("index -3 is outside", evaluate(scatter_add(x, 1, column(-3), x)));
  CHECK_FAILS("segment_sum(f32[2,2], i64[2]): index -1", evaluate(segment_sum(x, reshape(column(-1), {2}), 2)));
  CHECK_FAILS("with x's rank", take_along_axis(x, 1, arange(graph, 2)));
}

TEST_CASE("padding may be wider than the axis") {
  const Tensor x = integers({1, 2, 3});
  check_gives([](Var v) { return pad(v, {5}, {4}, PadMode::reflect); }, {x},
              integers({2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3}));
  check_gives([](Var v) { return pad(v, {4}, {1}, PadMode::wrap); }, {x}, integers({3, 1, 2, 3, 1, 2, 3, 1}));
  check_gives([](Var v) { return pad(v, {-2}, {2}, PadMode::reflect); }, {x}, integers({3, 3, 3}));
  CHECK_FAILS("no element to copy", pad(Graph().constant(zeros({0})), {1}, {0}, PadMode::edge));
}

TEST_CASE("categorical draws have the softmax's frequencies") {
  constexpr Index draws = 20000;
  const Graph graph;
  const Var logits = log(graph.constant(tensor({5}, {0, 0.1, 0.6, 0.3, 0}))) + 1000;
  const Var drawn = Random(3).categorical(broadcast_to(logits, {draws, 5}));
  for (const Device& device : all_devices()) {
    const Tensor shares = evaluate_all(mean(cast(one_hot(drawn, 5), DType::f64), {0}), {}, {.device = device})[0];
    CHECK(near(shares, {0, 0.1, 0.6, 0.3, 0}, 0.012));
    CHECK(shares.at(0) + shares.at(4) == 0);
  }
  for (const double bad : {-inf, inf, not_a_number})
    CHECK_FAILS("a row of the logits", evaluate(Random(3).categorical(graph.constant(tensor({2}, {bad, -inf})))));
}
