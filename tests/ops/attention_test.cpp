#include "support.hpp"

namespace {

Tensor random_mask(const Shape& shape, std::uint64_t seed) {
  return generate({DType::boolean, shape}, [&](Index i) { return Stream(seed).uniform(i) < 0.5; });
}

}  // namespace

TEST_CASE("attention averages the values that a query may see") {
  const Graph graph;
  const Var same = graph.constant(zeros({3, 2}));
  const Var value = graph.constant(tensor({3, 1}, {1, 2, 6}));
  const auto attend = [&](const AttentionOptions& options) { return evaluate(attention(same, same, value, options)); };
  CHECK(near(attend({}), {3, 3, 3}));
  CHECK(near(attend({.causal = true}), {1, 1.5, 3}));
  CHECK(near(attend({.causal = true, .window = 2}), {1, 1.5, 4}));
  CHECK(near(attend({.mask = graph.constant(tensor({3}, {0, 1, 1}, DType::boolean)), .causal = true}), {0, 2, 4}));
  CHECK(near(attend({.mask = graph.constant(tensor({3}, {std::log(3), 0, -inf}))}), {1.25, 1.25, 1.25}));
}

TEST_CASE("the attention kernel agrees with its lowering") {
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    Dice dice(seed);
    const auto dtype = dice.pick<DType>({DType::f32, DType::f64});
    const auto queries = dice.pick<Index>({1, 5, 33, 70});
    const auto keys = dice.pick<Index>({1, 5, queries, queries, 131, 300});
    const Index heads = 1 + dice.roll(3);
    const auto depth = dice.pick<Index>({1, 8, 19, 70});
    std::vector<Tensor> inputs{randn({2, queries, heads * depth}, 1, dtype),
                               randn({1 + dice.roll(2), keys, heads * depth}, 2, dtype),
                               randn({2, keys, heads * (1 + dice.roll(20))}, 3, dtype)};
    const auto shape = dice.pick<Shape>({{keys}, {queries, keys}, {2, 1, 1, keys}, {heads, queries, 1}});
    const Index masking = dice.roll(3);
    const bool causal = dice.roll(2) == 0;
    const std::optional<Index> window = causal && dice.roll(2) == 0 ? std::optional(1 + dice.roll(40)) : std::nullopt;
    const auto rate = dice.pick<double>({0, 0, 0.3});
    const auto attend = [&](const Var& query, const Var& key, const Var& value) {
      const Var mask = query.graph().constant(masking == 1 ? random_mask(shape, seed) : randn(shape, seed, dtype));
      return attention(query, key, value, {masking > 0 ? mask : Var(), causal, window, heads, {}, rate, Random(seed)});
    };
    const Device device = dice.pick(all_devices());
    INFO(seed, " ", describe(device));
    CHECK(near(run(attend, inputs, {.device = device}), run(attend, inputs, lowered()),
               dtype == DType::f32 ? 2e-5 : 1e-12));
  }
}

TEST_CASE("attention has right derivatives of two orders, in a learned mask too") {
  const std::vector<Tensor> inputs{randn({2, 4, 6}, 1), randn({4, 4}, 2)};
  const Random random(1);
  const auto with_bias = [](const Var& x, const Var& bias) { return attention(x, x, x, {.mask = bias, .heads = 2}); };
  const auto dropping = [&](const Var& x) {
    return attention(x, x, x, {.causal = true, .dropout = 0.3, .random = random});
  };
  CHECK(check_gradients(with_bias, inputs, {.second_order = true}));
  CHECK(check_gradients(dropping, {inputs[0]}, {.second_order = true}));
}

TEST_CASE("a query that sees no key gives zeros, and no gradient") {
  for (const DType dtype : {DType::boolean, DType::f32}) {
    const Tensor mask = dtype == DType::boolean ? tensor({2, 1}, {1, 0}, dtype) : tensor({2, 1}, {0, -inf});
    const auto attend = [&](const Var& query, const Var& key, const Var& value) {
      return attention(query, key, value, {.mask = query.graph().constant(mask)});
    };
    for (const CompileOptions& options : {CompileOptions(), lowered()}) {
      const Results found = run(attend, {randn({2, 1}, 1), randn({3, 1}, 2), ones({3, 1})}, options, ones({2, 1}));
      CHECK(near(found.y, {1, 0}));
      CHECK(near(found.gradients[0], {0, 0}));
      CHECK(near(found.gradients[1], {0, 0, 0}));
    }
  }
  const Graph graph;
  const Var none = graph.constant(zeros({0, 2}));
  CHECK(near(evaluate(attention(graph.constant(ones({1, 2})), none, none)), {0, 0}));
}

TEST_CASE("attention's memory is linear in the length") {
  const auto bytes = [](Index length) {
    const Var x = Graph().input("x", {1, length, 32});
    const Var y = attention(x, x, x, {.causal = true, .heads = 2, .dropout = 0.1, .random = Random(1)});
    return compile(y, {.wrt = x}).arena_bytes();
  };
  CHECK(bytes(10'000) < 11 * bytes(1000));
}

TEST_CASE("positions") {
  const Graph graph;
  const Var far = graph.constant(tensor({2}, {1, 1'000'000}, DType::i64));
  CHECK(near(evaluate(sinusoids(far, 3, DType::f32, 8)),
             {std::sin(1), std::cos(1), std::sin(0.25), std::sin(1e6), std::cos(1e6), std::sin(2.5e5)}));

  const Var x = graph.constant(tensor({1, 4}, {1, 0, 0, 2}));
  const Var one = graph.constant(tensor({1}, {1}, DType::i64));
  CHECK(near(evaluate(rotary(x, one, {.base = 4})), {std::cos(1), -2 * std::sin(0.5), std::sin(1), 2 * std::cos(0.5)}));
  CHECK(near(evaluate(rotary(x, one, {.base = 4, .interleaved = true})),
             {std::cos(1), std::sin(1), -2 * std::sin(0.5), 2 * std::cos(0.5)}));

  const Var features = graph.constant(randn({2, 5, 12}, 1));
  const auto scores = [&](Index first) {
    const Var turned = rotary(features, positions_of(features) + first, {.heads = 3});
    return evaluate(matmul(turned, transpose(turned)));
  };
  CHECK(near(scores(1000), scores(0), 1e-5));
}

TEST_CASE("mistakes with attention are errors that give the values") {
  const Graph graph;
  const Var x = graph.input("x", {2, 5, 6});
  const Var other = graph.input("other", {2, 4, 7});
  CHECK_FAILS("a query has 6 features, and a key 7", attention(x, other, other));
  CHECK_FAILS("there are 5 keys, and 4 values", attention(x, x, other));
  CHECK_FAILS("6 features do not fall into 4 heads", attention(x, x, x, {.heads = 4}));
  CHECK_FAILS("f32[2,4,7], which does not broadcast to the weights [2,5,5]", attention(x, x, x, {.mask = other}));
  CHECK_FAILS("boolean or f32, not i64[5,5]", attention(x, x, x, {.mask = graph.input("m", {5, 5}, DType::i64)}));
  CHECK_FAILS("a window of 3 needs .causal", attention(x, x, x, {.window = 3}));
  CHECK_FAILS("needs a Random", attention(x, x, x, {.dropout = 0.1}));
  CHECK_FAILS("6 features do not fall into 2 heads of an even size", rotary(x, positions_of(x), {.heads = 2}));
}
