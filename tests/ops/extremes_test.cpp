// Values and gradients where an infinity, a huge number or an odd size meets an op.
#include "support.hpp"

namespace {
using V = const Var&;
}

TEST_CASE("logsumexp has no gradient where all is -infinity") {
  const Tensor x = tensor({2, 2}, {-inf, -inf, 1, 3});
  const auto nested = [](V v) { return logsumexp(logsumexp(v, {1})); };
  const Results results = run(nested, {x}, {}, ones({}));
  CHECK(near(results.y, {3.126928}));
  CHECK(near(results.gradients[0], {0, 0, 0.119203, 0.880797}));
  CHECK(near(run([](V v) { return logsumexp(v, {1}); }, {x}).y, {-inf, 3.126928}));
  const auto slope = [&](V v) { return gradient(nested(v), v); };
  CHECK(near(run(slope, {x}, {}, tensor({4}, {1, 1, 1, 0})).gradients[0], {0, 0, 0.104994, -0.104994}));
}

TEST_CASE("f32 quotients and roots are rounded correctly") {
  if (testing_gpu()) return;
  const auto spread = [](Index step) {
    return generate({DType::f32, {1000}},
                    [=](Index i) { return std::exp2(static_cast<double>(i * step % 1000) * 0.2539 - 126); });
  };
  const Graph graph;
  const Var a = graph.constant(spread(1));
  const Var b = graph.constant(spread(37));
  const Var wide = cast(a, DType::f64);
  for (const Isa isa : available_isas()) {
    const std::vector<Tensor> y = evaluate_all({a / b, wide / cast(b, DType::f64), sqrt(a), sqrt(wide)}, {},
                                               {.device = {.isa = isa, .flush_denormals = false}});
    CHECK(y[0] == y[1].to(DType::f32));
    CHECK(y[2] == y[3].to(DType::f32));
  }
}

namespace {

template <class T>
double worst_ulps(View<const T> found, const std::vector<long double>& exact) {
  double worst = 0;
  for (Index i = 0; i < std::ssize(exact); ++i) {
    const long double ulp =
        std::ldexp(1.0L * std::numeric_limits<T>::epsilon(), exact[i] != 0 ? std::ilogb(exact[i]) : 0);
    const auto error = static_cast<double>(std::abs(found[i] - exact[i]) / ulp);
    worst = std::max(worst, std::isnan(error) ? inf : error);
  }
  return worst;
}

}  // namespace

TEST_CASE_TEMPLATE("the hand-written functions are within 3 ulp", T, float, double) {
  if (testing_gpu() || std::numeric_limits<long double>::digits <= std::numeric_limits<T>::digits) return;
  constexpr bool is_f32 = std::is_same_v<T, float>;
  const Tensor x = generate({dtype_of<T>(), {is_f32 ? 400'000 : 40'000}}, [](Index i) {
    const auto place = static_cast<double>(is_f32 ? i : 10 * i);
    return (i % 2 == 0 ? 1 : -1) * (i % 4 < 2 ? place / (is_f32 ? 4600 : 570) : std::exp2(place / 1e4 - 37));
  });
  using Exact = long double;
  std::vector<std::pair<Var (*)(V), Exact (*)(Exact)>> functions{
      {[](V v) { return exp(v); }, [](Exact v) { return std::exp(v); }},
      {[](V v) { return expm1(v); }, [](Exact v) { return std::expm1(v); }},
      {[](V v) { return sigmoid(v); }, [](Exact v) { return 1 / (1 + std::exp(-v)); }},
      {[](V v) { return tanh(v); }, [](Exact v) { return std::tanh(v); }},
      {[](V v) { return atan2(v, 0.75); }, [](Exact v) { return std::atan2(v, Exact{0.75}); }},
      {[](V v) { return atan2(-3, v); }, [](Exact v) { return std::atan2(Exact{-3}, v); }}};
  if (is_f32) {
    functions.emplace_back([](V v) { return erf(v); }, [](Exact v) { return std::erf(v); });
    functions.emplace_back([](V v) { return softplus(v); }, [](Exact v) { return std::log1p(std::exp(v)); });
  }
  for (const auto& [function, by_definition] : functions) {
    const Var y = function(Graph().constant(x));
    std::vector<Exact> exact(x.size());
    std::ranges::transform(x.view<T>(), exact.begin(), by_definition);
    for (const Isa isa : available_isas()) {
      const Tensor found = evaluate_all(y, {}, {.device = {.isa = isa}})[0];
      CHECK_MESSAGE(worst_ulps(found.view<T>(), exact) <= 3, y.node().op->name(), " on ", isa);
    }
  }
}

TEST_CASE("a power and an angle are the C library's at the edges, whatever stands in the other lanes") {
  const std::vector<double> edges{0, -0.0, 1, -1, -2, 3, 0.5, -0.5, 1e-30, 1e30, INFINITY, -INFINITY, NAN};
  const Index count = std::ssize(edges);
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Graph graph;
    const Tensor a = generate({dtype, {count * count}}, [&](Index i) { return edges[i / count]; });
    const Tensor b = generate(a.type(), [&](Index i) { return edges[i % count]; });
    for (const Isa isa : available_isas()) {
      const std::vector<Tensor> found =
          evaluate_all({pow(graph.constant(a), graph.constant(b)), atan2(graph.constant(a), graph.constant(b))}, {},
                       {.device = {.isa = isa, .flush_denormals = false}});
      const std::array expected{generate(a.type(), [&](Index i) { return std::pow(a.at(i), b.at(i)); }),
                                generate(a.type(), [&](Index i) { return std::atan2(a.at(i), b.at(i)); })};
      for (Index i = 0; i < 2 * a.size(); ++i) {
        const double ours = found[i % 2].at(i / 2);
        const double theirs = expected.at(i % 2).at(i / 2);
        const bool is_close = ours == theirs || std::abs(ours - theirs) <= 2e-7 * std::abs(theirs);
        const bool agrees =
            std::isnan(theirs) ? std::isnan(ours) : is_close && std::signbit(ours) == std::signbit(theirs);
        CHECK_MESSAGE(agrees, "function ", i % 2, " of ", a.at(i / 2), " and ", b.at(i / 2), " on ", isa);
      }
    }
  }
}

TEST_CASE("a normal draw is Box and Muller's transform of its bits") {
  const Tensor draws = randn({100'001}, 7, DType::f64);
  double worst = 0;
  for (Index i = 0; i < draws.size(); ++i) {
    const std::uint64_t bits = Stream(7).bits(i);
    const double radius = std::sqrt(-2 * std::log((static_cast<double>(bits >> 32) + 0.5) * 0x1p-32));
    const double exact = radius * std::cos(std::numbers::pi * 0x1p-31 * static_cast<std::uint32_t>(bits));
    worst = std::max(worst, std::abs(draws.at(i) - exact) / radius);
  }
  CHECK(worst < 2e-15);
  CHECK(Stream::normal_of(0) == doctest::Approx(std::sqrt(66 * std::numbers::ln2)).epsilon(1e-15));
  CHECK(Stream::normal_of(0xffffffff00000000) == doctest::Approx(0x1p-16).epsilon(1e-14));
}

TEST_CASE("an integer beside i64 stays exact") {
  const Index large = (Index{1} << 60) + 1;
  const Var x = Graph().constant(Tensor({2}, {large, large - 1}));
  CHECK(evaluate(x - large).to_vector<Index>() == std::vector<Index>{0, -1});
  CHECK(evaluate(equal(x, large)) == Tensor({2}, {true, false}));
}

TEST_CASE("a transposed convolution whose pixels come from the output padding") {
  // Before any is cut off, the pixels are 2 * 3, four zeros, and 2 * 5.
  const auto pixels = [](const Sizes& padding, Index extra) {
    const auto function = [&](V x, V w, V b) {
      return transposed_convolution(x, w, b, {.padding = padding, .dilation = 5}, extra);
    };
    return run(function, {full({1, 1, 1}, 2), tensor({1, 1, 2}, {3, 5}), ones({1})}, {}, std::nullopt);
  };
  CHECK(near(pixels(3, 4).y, {1, 1, 11, 1}));
  CHECK(near(pixels({5, 0}, 2).y, {11, 1, 1}));
  CHECK(near(pixels({7, 0}, 3).y, {1, 1}));
  CHECK(near(pixels({6, 1}, 2).gradients[0], {0}));
  CHECK_FAILS("leaves no pixel", pixels({7, 0}, 1));

  // As in PyTorch, with the same padding on both sides.
  const auto both = [](V x, V w) { return transposed_convolution(x, w, {}, {.padding = 1, .dilation = 3}, 2); };
  CHECK(near(run(both, {ones({1, 1, 1}), ones({1, 1, 1})}).y, {0}));
}

TEST_CASE("a number need not fit the dtype of the Var beside it") {
  const Graph graph;
  const auto of = [&](double value, DType dtype) { return graph.constant(value, dtype); };
  const auto value = [](const Var& var) { return evaluate(var).item(); };
  const Var half = of(0.5, DType::f16);
  CHECK(evaluate(half * 1e5) == full({}, 50'000, DType::f16));
  CHECK(evaluate(1e5 / of(4, DType::f16)) == full({}, 25'000, DType::f16));
  CHECK(evaluate(of(50'000, DType::f16) / 1e5) == full({}, 0.49984, DType::f16));
  CHECK(value(of(1024, DType::f16) * 0x1p-30) == 0x1p-20);
  CHECK(value(of(256, DType::bf16) - 257) == -1);
  CHECK(value(pow(of(-1, DType::bf16), 257)) == -1);
  CHECK(value(of(0x1p-100, DType::f32) * 0x1p200) == 0x1p100);
  CHECK(value(of(0x1p100, DType::f32) * 0x1p-200) == 0x1p-100);
  CHECK(evaluate(gradient(half * 1e5 * 0.25, half)) == full({}, 25'000, DType::f16));

  CHECK(value(of(0, DType::f16) < 1e-9) == 1);
  CHECK(value(of(inf, DType::f16) > 1e5) == 1);
  CHECK(value(equal(of(0.1, DType::f16), 0.1) & equal(of(0.1, DType::f32), 0.1)) == 1);
}

TEST_CASE("with round_up, a pool's only window may hang over the image") {
  const auto pools = [](const Var& x) {
    const PoolOptions options{.stride = 2, .round_up = true};
    return concatenate({max_pool(x, 3, options), average_pool(x, 3, options)}, 1);
  };
  for (const Device& device : all_devices()) {
    const Results found = run(pools, {tensor({1, 1, 2, 2}, {-4, -1, -2, -3})}, {.device = device}, ones({1, 2, 1, 1}));
    CHECK(near(found.y, tensor({1, 2, 1, 1}, {-1, -2.5}), 0));
    CHECK(near(found.gradients[0], {0.25, 1.25, 0.25, 0.25}));
  }
  CHECK_FAILS("the kernel spans 4", max_pool(Graph().input("x", {1, 1, 2, 2}), 4, {.stride = 2, .round_up = true}));
}
