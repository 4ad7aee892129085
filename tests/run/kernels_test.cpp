// Each tuned kernel against a plain one, on every device, at sizes that leave vector tails and that start threads.
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/xtensor.hpp>
#include <numeric>

#include "support.hpp"

namespace {

using V = const Var&;

/// f64 values that f32 holds exactly.
Tensor noise(const Shape& shape, std::uint64_t seed) { return randn(shape, seed).to(DType::f64); }

auto array(const Tensor& tensor) { return as_array(tensor.view<double>()); }

Tensor computed(const Shape& shape, const auto& expression) {
  Tensor result = zeros(shape, DType::f64);
  assign(result.view<double>(), expression);
  return result;
}

/// `growth` is how many times one rounding error the result may be off by, as for a long sum.
void check_everywhere(const Function& function, const std::vector<Tensor>& inputs, const Results& expected,
                      double growth = 1) {
  for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-14), std::pair(DType::f32, 1e-6)}) {
    std::vector<Tensor> converted = inputs;
    for (Tensor& input : converted) input = is_floating(input.dtype()) ? input.to(dtype) : input;
    for (const Device& device : all_devices()) {
      INFO(dtype, inputs[0].shape(), " on ", describe(device));
      Results found = run_function(function, converted, {.device = device});
      found.gradients.resize(expected.gradients.size());
      CHECK(near(found, expected, tolerance * growth));
    }
  }
}

void check_lowering(const auto& function, const std::vector<Tensor>& inputs) {
  check_everywhere(as_function(function), inputs, run(function, inputs, lowered()), 30);
}

Tensor dy_for(const Shape& shape) { return randn(shape, 99, DType::bf16).to(DType::f64); }

/// Calls `visit(n, row, column, i, j, source_row, source_column)` for each output pixel and each real pixel under it.
void for_each_tap(const Shape& x, const Shape& y, Index kernel, Index stride, Index padding, const auto& visit) {
  for (Index flat = 0; flat < y[0] * y[2] * y[3] * kernel * kernel; ++flat) {
    const Dims at = unravel(flat, {y[0], y[2], y[3], kernel, kernel});
    const Index row = at[1] * stride + at[3] - padding;
    const Index column = at[2] * stride + at[4] - padding;
    if (row >= 0 && row < x[2] && column >= 0 && column < x[3]) visit(at[0], at[1], at[2], at[3], at[4], row, column);
  }
}

}  // namespace

TEST_CASE("elementwise kernels") {
  for (const Index size : {1, 3, 17, 63, 50001}) {
    const Tensor input = noise({size}, size);
    const Tensor positive = rand_uniform({size}, 0.01, 30, 1).to(DType::f64);
    const auto x = array(input);
    const auto p = array(positive);
    const auto check = [&](const auto& function, const std::vector<Tensor>& inputs, const auto& expression) {
      check_everywhere(as_function(function), inputs, {computed({size}, expression), {}});
    };
    check([](V a) { return exp(a); }, {input}, xt::exp(x));
    check([](V a) { return log(a); }, {positive}, xt::log(p));
    check([](V a) { return sqrt(a); }, {positive}, xt::sqrt(p));
    check([](V a) { return tanh(a); }, {input}, xt::tanh(x));
    check([](V a) { return sigmoid(a); }, {input}, 1 / (1 + xt::exp(-x)));
    check([](V a) { return relu(-a); }, {input}, xt::maximum(-x, 0));
    check([](V a, V b) { return maximum(a, b) * minimum(a, b); }, {input, positive}, x * p);
  }
}

TEST_CASE("elementwise kernels over their whole domains") {
  std::vector<double> points{0, 88.5, 88.72, 709.7, 1e170, inf, not_a_number};
  for (int quarters = -4 * 1074; quarters < 4 * 1024; quarters += 3) points.push_back(std::exp2(quarters / 4.0));
  for (int tenths = 0; tenths < 7500; ++tenths) points.push_back(tenths / 10.0);
  for (std::size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  using Wide = long double;
  const std::vector<std::pair<Var (*)(const Operand&), Wide (*)(Wide)>> functions{
      {exp, std::exp},
      {expm1, std::expm1},
      {log, std::log},
      {sqrt, std::sqrt},
      {tanh, std::tanh},
      {erf, std::erf},
#ifndef __MINGW32__  // whose own are wrong for large angles; see the next test
      {sin, std::sin},
      {cos, std::cos},
#endif
      {sigmoid, [](Wide x) { return 1 / (1 + std::exp(-x)); }},
      {softplus, [](Wide x) { return std::max<Wide>(x, 0) + std::log1p(std::exp(-std::abs(x))); }},
      {relu, [](Wide x) { return x <= 0 ? 0 : x; }}};
  for (const auto& [dtype, tolerance, least] :
       {std::tuple(DType::f32, 1e-6, 0x1p-126), std::tuple(DType::f64, 1e-14, 0x1p-1022)}) {
    const Tensor x = tensor({std::ssize(points)}, points, dtype);
    for (const auto& pair : functions) {
      const Tensor exact = generate(x.type(), [&](Index i) { return static_cast<double>(pair.second(x.at(i))); });
      const auto relative = [&, floor = least](const Tensor& y) {
        return generate({DType::f64, x.shape()}, [&](Index i) {
          return std::isfinite(exact.at(i)) ? y.at(i) / std::max(std::abs(exact.at(i)), floor) : y.at(i);
        });
      };
      for (Device device : all_devices()) {
        INFO("function ", &pair - functions.data(), " on ", describe(device));
        device.flush_denormals = false;
        const Tensor y = evaluate_all(pair.first(Graph().constant(x)), {}, {.device = device})[0];
        CHECK(near(relative(y), relative(exact), tolerance));
      }
    }
  }
  CHECK(near(run([](V x) { return exp(x) / 1e38; }, {full({}, 88.5)}).y, {2.723088}));
  const Graph graph;
  const Var a = graph.constant(tensor({2}, {not_a_number, 1}));
  const Var b = graph.constant(tensor({2}, {1, not_a_number}));
  for (const Var& result : {maximum(a, b), minimum(a, b), max(a), max(b)})
    CHECK(near(evaluate(result), full(result.shape(), not_a_number), 0));
}

TEST_CASE("sine and cosine of large angles") {
  const Var x = Graph().constant(tensor({3}, {355, 0x1p48, 1e22}, DType::f64));
  for (const Device& device : all_devices()) {
    const std::vector<Tensor> y = evaluate_all({sin(x), cos(x)}, {}, {.device = device});
    CHECK(near(y[0], {-3.014435335948845e-05, 0.12949601773888192, -0.8522008497671888}, 1e-14));
    CHECK(near(y[1], {-0.999999999545659, 0.9915799420065793, 0.523214785395139}, 1e-14));
  }
}

TEST_CASE("broadcasting") {
  const std::vector<std::pair<Shape, Shape>> shapes{
      {{37, 19}, {19}},        {{37, 1}, {1, 19}}, {{}, {5, 7}}, {{3, 1, 5, 1, 2}, {4, 1, 3, 2}},
      {{7, 61, 131}, {61, 1}}, {{2, 0, 3}, {3}}};
  for (const auto& [left, right] : shapes) {
    const Tensor a = noise(left, 1);
    const Tensor b = rand_uniform(right, 1, 2, 2).to(DType::f64);
    const Tensor expected =
        computed(broadcast_shapes(left, right), (array(a) - array(b)) / array(b) + array(a) * array(b));
    check_everywhere(as_function([](V x, V y) { return (x - y) / y + x * y; }), {a, b}, {expected, {}});
  }
}

TEST_CASE("sums and transposes over every set of axes") {
  const Shape shape{5, 37, 7, 41};
  const Tensor x = noise(shape, 1);
  for (int set = 0; set < 16; ++set) {
    Axes axes;
    for (const Index axis : all_axes(4)) {
      if ((set >> axis & 1) != 0) axes.push_back(axis);
    }
    const Shape kept = reduced_shape(shape, axes);
    Tensor expected = zeros(kept, DType::f64);
    auto totals = as_array(expected.view<double>());
    for (Index i = 0; i < x.size(); ++i) {
      const Dims at = unravel(i, shape);
      totals(at[0] % kept[0], at[1] % kept[1], at[2] % kept[2], at[3] % kept[3]) += x.at(i);
    }
    check_everywhere(as_function([&](V v) { return sum(v, axes, {.keep_axes = true}); }), {x}, {expected, {}}, 30);
  }
  Axes order = all_axes(4);
  while (std::next_permutation(order.begin(), order.end())) {
    const Tensor expected =
        computed(permute(shape, order), xt::transpose(array(x), std::vector<std::size_t>(order.begin(), order.end())));
    CHECK(run([&](V v) { return transpose(v, order); }, {x}, {.device = {.threads = 3}}).y == expected);
  }
}

TEST_CASE("batch norm of a tensor that is too large for the cache gives what the baseline kernels give") {
  if (testing_gpu()) return;
  for (const Shape& shape : {Shape{1 << 17, 64}, Shape{128, 16, 4096}, Shape{(1 << 19) - 1, 17}}) {
    const Tensor x = generate({DType::f32, shape}, [](Index i) { return i % 1009; });
    const Tensor dy = generate({DType::f32, shape}, [](Index i) { return i % 13 - 6; });
    const auto run_with = [&](Isa isa) {
      return run_layer(BatchNorm(), {x}, dy, Phase::train, {.device = {.threads = 3, .isa = isa}});
    };
    const Results expected = run_with(Isa::baseline);
    for (const Isa isa : available_isas()) {
      if (isa != Isa::baseline) CHECK(near(run_with(isa), expected, 1e-6));
    }
  }
}

TEST_CASE("matrix products and their gradients") {
  const std::vector<std::array<Index, 3>> sizes{{1, 1, 1},     {7, 5, 3},       {13, 17, 50}, {33, 300, 67},
                                                {3, 530, 700}, {190, 129, 100}, {4, 0, 3},    {0, 3, 2}};
  for (const auto& [m, k, n] : sizes) {
    const Tensor a = noise({m, k}, 1);
    const Tensor b = noise({k, n}, 2);
    const Tensor dy = dy_for({m, n});
    Results expected{zeros({m, n}, DType::f64), {zeros({m, k}, DType::f64), zeros({k, n}, DType::f64)}};
    const std::span<const double> x = a.view<double>();
    const std::span<const double> w = b.view<double>();
    const std::span<const double> g = dy.view<double>();
    const std::span<double> y = expected.y.view<double>();
    const std::span<double> dx = expected.gradients[0].view<double>();
    const std::span<double> dw = expected.gradients[1].view<double>();
    for (Index i = 0; i < m; ++i) {
      for (Index p = 0; p < k; ++p) {
        for (Index j = 0; j < n; ++j) {
          y[i * n + j] += x[i * k + p] * w[p * n + j];
          dx[i * k + p] += g[i * n + j] * w[p * n + j];
          dw[p * n + j] += g[i * n + j] * x[i * k + p];
        }
      }
    }
    check_everywhere(as_function([](V p, V q) { return matmul(p, q); }), {a, b}, expected, 60);
  }
}

TEST_CASE("convolutions and their gradients") {
  struct Size {
    Index batch, inputs, outputs, pixels, kernel, stride, padding, groups;
  };
  for (const Size& s : {Size{3, 1, 19, 19, 3, 1, 1, 1}, Size{5, 17, 35, 9, 3, 2, 1, 1}, Size{4, 32, 16, 8, 1, 2, 0, 1},
                        Size{2, 6, 9, 7, 5, 1, 2, 3}, Size{2, 8, 8, 6, 3, 1, 1, 8}, Size{0, 2, 3, 4, 3, 1, 0, 1},
                        Size{2, 0, 3, 4, 3, 1, 0, 1}, Size{2, 3, 0, 4, 3, 1, 0, 1}, Size{2, 3, 2, 0, 3, 1, 2, 1}}) {
    const Tensor input = noise({s.batch, s.inputs, s.pixels, s.pixels + 1}, 1);
    const Tensor weight = noise({s.outputs, s.inputs / s.groups, s.kernel, s.kernel}, 2);
    const auto steps = [&](Index pixels) { return (pixels + 2 * s.padding - s.kernel) / s.stride + 1; };
    const Tensor gradient = dy_for({s.batch, s.outputs, steps(s.pixels), steps(s.pixels + 1)});
    Results expected{Tensor(gradient.type()), {Tensor(input.type()), Tensor(weight.type())}};
    auto y = as_array(expected.y.view<double>());
    auto dx = as_array(expected.gradients[0].view<double>());
    auto dw = as_array(expected.gradients[1].view<double>());
    for_each_tap(input.shape(), gradient.shape(), s.kernel, s.stride, s.padding,
                 [&, x = array(input), w = array(weight), dy = array(gradient)](Index n, Index p, Index q, Index i,
                                                                                Index j, Index row, Index column) {
                   for (Index o = 0; o < s.outputs; ++o) {
                     for (Index k = 0; k < s.inputs / s.groups; ++k) {
                       const Index c = o / (s.outputs / s.groups) * (s.inputs / s.groups) + k;
                       y(n, o, p, q) += x(n, c, row, column) * w(o, k, i, j);
                       dx(n, c, row, column) += dy(n, o, p, q) * w(o, k, i, j);
                       dw(o, k, i, j) += dy(n, o, p, q) * x(n, c, row, column);
                     }
                   }
                 });
    const ConvolutionOptions options{.stride = s.stride, .padding = s.padding, .groups = s.groups};
    check_everywhere(as_function([&](V x, V w) { return convolution(x, w, {}, options); }), {input, weight}, expected,
                     60);
  }
}

TEST_CASE("pooling and its gradients") {
  for (const Index channels : {1, 7, 37}) {
    const Tensor input = noise({9, channels, 11, 13}, 1);
    const Tensor gradient = dy_for({9, channels, 6, 7});
    Results largest{full(gradient.shape(), -inf, DType::f64), {Tensor(input.type())}};
    Results average{Tensor(gradient.type()), {Tensor(input.type())}};
    const auto each_element = [&](const auto& visit) {
      for_each_tap(input.shape(), gradient.shape(), 3, 2, 1,
                   [&](Index n, Index p, Index q, Index, Index, Index row, Index column) {
                     for (Index c = 0; c < channels; ++c)
                       visit(((n * channels + c) * 11 + row) * 13 + column, ((n * channels + c) * 6 + p) * 7 + q);
                   });
    };
    each_element([&](Index from, Index to) {
      largest.y.view<double>()[to] = std::max(largest.y.at(to), input.at(from));
      average.y.view<double>()[to] += input.at(from) / 9;
      average.gradients[0].view<double>()[from] += gradient.at(to) / 9;
    });
    each_element([&](Index from, Index to) {
      largest.gradients[0].view<double>()[from] += input.at(from) == largest.y.at(to) ? gradient.at(to) : 0;
    });
    check_everywhere(as_function([](V x) { return max_pool(x, 3, {.stride = 2, .padding = 1}); }), {input}, largest);
    check_everywhere(as_function([](V x) { return average_pool(x, 3, {.stride = 2, .padding = 1}); }), {input},
                     average);
  }
}

TEST_CASE("fused ops and the four passes against their lowerings") {
  check_lowering([](V x, V labels) { return softmax_cross_entropy(x, labels, {Reduction::none}); },
                 {noise({1500, 37}, 1), rand_integers({1500}, 37, 2)});

  const std::vector<std::pair<Shape, Axes>> layouts{
      {{67, 3}, {0}},         {{701, 75}, {0}}, {{9, 19, 17, 19}, {0, 2, 3}}, {{9, 13, 11, 43}, {0, 1, 2}},
      {{2, 3, 9001}, {0, 2}}, {{50001}, {0}},   {{7, 9, 11, 13, 6}, {1, 3}},  {{7, 9, 11, 13, 6}, {0, 2, 4}}};
  for (const auto& [shape, reduced] : layouts) {
    const NormAxes axes = NormAxes::only(reduced);
    const Shape channels = axes.parameter_shape(shape);
    const std::vector<Tensor> inputs{noise(shape, 1), noise(channels, 2), noise(channels, 3)};
    check_lowering([&](V x, V g, V b) { return batch_norm(x, {g, b, axes}).y; }, inputs);
    check_lowering([&](V x, V g, V b) { return batch_renorm(x, 1.5, 0.1, {g, b, axes}).y; }, inputs);
  }
}

TEST_CASE("a product or a convolution gives the same bits whatever it takes over from the loop after it") {
  using Tail = std::function<Vars(V product, V bias)>;
  const auto two = [](V first, V second) { return Vars{first, second}; };
  const std::vector<Tail> tails{
      [](V y, V b) { return Vars{y + b}; },
      [](V y, V b) { return Vars{relu(b + y)}; },
      [](V y, V b) { return Vars{relu(y) + b}; },
      [](V y, V b) { return Vars{tanh(relu(y + b)) * b}; },
      [](V y, V b) { return Vars{relu(y + b) * y}; },
      [&](V y, V b) { return two(relu(y + b), y); },
      [&](V y, V b) { return two(relu(y + b), y + b); },
      [&](V y, V b) { return two(tanh(y + b), (y + b) * 2); },
      [](V y, V b) {
        return Vars{concatenate({relu(y + b), y * 0 + b}, -1)};
      },
      [](V y, V b) { return Vars{pad(y + b, Dims::filled(y.rank(), 1), Dims::filled(y.rank(), 0))}; },
      [](V y, V b) {
        return Vars{y + slice(concatenate({b, b}, 0), 0, {1, b.size() + 1})};
      },
      [](V y, V) { return Vars{relu(y + y)}; },
      [](V y, V) { return Vars{relu(y + 1)}; }};
  const std::vector<Device> devices = all_devices();
  std::size_t turn = 0;
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Index columns : {1, 10, 16, 40, 64, 75, 128, 1100}) {
      const Graph graph;
      Feed feed;
      const auto input = [&](const Shape& shape) {
        return feed.emplace_back(graph.input("x", shape, dtype), randn(shape, feed.size(), dtype)).first;
      };
      const auto weights = [&](const Shape& shape) { return graph.constant(randn(shape, 1, dtype)); };
      const Var b = input({columns});
      constexpr Layout last = Layout::channels_last;
      const Vars products{
          matmul(input({1, 7}), weights({7, columns})),
          linear(input({2, 300}), input({columns, 300})),
          linear(input({101, 300}), weights({columns, 300})),
          matmul(input({3, 2, 3}), input({3, 3, columns})),
          convolution(input({2, 30, 6}), weights({columns, 6, 3}), {}, {.stride = 2, .layout = last}),
          convolution(input({2, 30, columns}), weights({columns, 1, 3}), {}, {.groups = columns, .layout = last}),
          transposed_convolution(input({2, 9, 6}), weights({6, columns, 2}), {}, {.stride = 3, .layout = last})};
      for (const Tail& tail : tails) {
        const Device& device = devices[turn++ % devices.size()];
        for (const Var& y : products) {
          INFO(y.type(), ", tail ", &tail - tails.data(), " on ", describe(device));
          const Vars outputs = tail(y, b);
          CHECK(evaluate_all(outputs, feed, {.device = device, .rewrites = {.skip = {"tile"}}}) ==
                evaluate_all(outputs, feed, {.device = device, .rewrites = {.skip = {"tile", "epilogue"}}}));
        }
      }
    }
  }
}

TEST_CASE("top_k is the start of a stable sort, with ties, NaN and infinities, in rows of any length") {
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const auto size = dice.pick<Index>({1, 7, 33, 200, 3001});
    const Index k = 1 + dice.roll(std::min(size, dice.pick<Index>({4, 40, 3001})));
    const auto kinds = dice.pick<Index>({3, 50, 100'000});
    const auto value = [&](Index) {
      return dice.roll(kinds) == 0 ? dice.pick<double>({not_a_number, inf, -inf, -0.0})
                                   : static_cast<double>(2 * dice.roll(kinds) + 1 - kinds);
    };
    const Tensor x = generate({seed % 2 == 0 ? DType::f32 : DType::f64, {12, size}}, value);
    std::vector<Index> expected;
    for (Index row = 0; row < 12; ++row) {
      std::vector<Index> order(size);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), [&](Index i) {
        const double own = x.at(row * size + i);
        return std::pair(std::isnan(own), std::isnan(own) ? 0 : own);
      });
      expected.insert(expected.end(), order.begin(), order.begin() + k);
    }
    const Var found = top_k(Graph().constant(x), k).indices;
    CHECK(evaluate_all(found, {}, {.device = dice.pick(all_devices())})[0].to_vector<Index>() == expected);
  }
}

TEST_CASE("short rows and axes against the lowerings") {
  for (const Index columns : {1, 2, 3, 5, 16, 17, 32, 33}) {
    INFO(columns, " columns");
    check_lowering([](V x) { return softmax(x); }, {noise({37, columns}, 1)});
    check_lowering([](V x) { return log_softmax(x); }, {noise({37, columns}, 1)});
    check_lowering([](V x) { return cumsum(x, 1, {.reverse = true}); }, {noise({3, 11, columns}, 1)});
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      check_lowering(
          [=](V x) {
            return upsample(x, {2, 3}, {.interpolation = Interpolation::linear, .layout = layout});
          },
          {noise({2, 5, 11, columns}, 1)});
    }
  }
}
