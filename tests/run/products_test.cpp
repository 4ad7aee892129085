// Products and convolutions against their definitions as plain loops, on every instruction set and between guard bytes.
#include <cotan/check/audit.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/run/cpu/convolution.hpp>
#include <fstream>

#include "support.hpp"

namespace {

/// Small whole numbers, whose sums are exact in any order.
Tensor whole_numbers(const Shape& shape, std::uint64_t seed) {
  return generate({DType::f64, shape}, [stream = Stream(seed)](Index i) { return stream.below(7, i) - 3; });
}

/// y is linear in each of a and b.
struct Bilinear {
  Bilinear(const Tensor& first, const Tensor& second, const Tensor& y_gradient)
      : a(first.to_vector()), b(second.to_vector()), dy(y_gradient.to_vector()) {}

  /// Adds a[i + k * a_step] * b[j + k * b_step] to y[out], for each k below `count`.
  void add_terms(Index out, Index count, Index i, Index a_step, Index j, Index b_step) {
    for (; count > 0; --count, i += a_step, j += b_step) {
      y[out] += a[i] * b[j];
      da[i] += dy[out] * b[j];
      db[j] += dy[out] * a[i];
    }
  }

  std::vector<double> a, b, dy;
  std::vector<double> y = std::vector<double>(dy.size());
  std::vector<double> da = std::vector<double>(a.size());
  std::vector<double> db = std::vector<double>(b.size());
};

struct Trial {
  Device device;
  DType dtype = DType::f32;
  /// Relative to the root mean square of a result.
  double tolerance = 0;
  Tensor (*values)(const Shape&, std::uint64_t) = whole_numbers;
};

/// The largest error of y and the two gradients, relative to the root mean square of each.
double check_bilinear(const Function& function, const Shape& a, const Shape& b, const Trial& trial,
                      const std::function<void(Bilinear&, const Shape& y)>& define) {
  const Graph graph;
  const auto source = [&](const char* name, const Shape& shape, std::uint64_t seed) -> detail_::Subject::Source {
    return {name, graph.input(name, shape, trial.dtype), trial.values(shape, seed).to(trial.dtype), true};
  };
  detail_::Subject subject{{}, {source("a", a, 1), source("b", b, 2)}};
  const Var y = function(subject.checked())[0];
  const Tensor dy = trial.values(y.shape(), 3);
  Bilinear plain(trial.values(a, 1), trial.values(b, 2), dy);
  define(plain, y.shape());

  subject.outputs = {y};
  subject = subject.differentiated({dy});
  subject.outputs.push_back(y);
  REQUIRE(detail_::audit_kernels(subject, {.device = trial.device}).value_or("").empty());
  const std::vector<Tensor> found = evaluate_all(subject.outputs, subject.feed(), {.device = trial.device});
  double worst = 0;
  const std::array expected{&plain.da, &plain.db, &plain.y};
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const std::vector<double> values = found.at(i).to_vector();
    double squares = 1e-30;
    double error = 0;
    for (std::size_t k = 0; k < values.size(); ++k) {
      const double exact = expected.at(i)->at(k);
      squares += exact * exact;
      error = std::isfinite(values[k]) ? std::max(error, std::abs(values[k] - exact)) : inf;
    }
    error /= std::sqrt(squares / static_cast<double>(values.size()));
    CHECK_MESSAGE(error <= trial.tolerance, "result ", i);
    worst = std::max(worst, error);
  }
  return worst;
}

/// The number of the pixel of x under a tap at a pixel of y, or nothing in the padding.
std::optional<Index> pixel_under(const Shape& image, const Dims& place, const Dims& tap,
                                 const ConvolutionOptions& options) {
  const auto along = [](const Sizes& sizes, int axis) { return sizes[sizes.size() == 1 ? 0 : axis]; };
  Index pixel = 0;
  for (int axis = 0; axis < image.size(); ++axis) {
    const Index at = place[axis] * along(options.stride, axis) + tap[axis] * along(options.dilation, axis) -
                     along(options.padding, axis);
    if (at < 0 || at >= image[axis]) return std::nullopt;
    pixel = pixel * image[axis] + at;
  }
  return pixel;
}

double check_convolution(const Shape& x, const Shape& w, const ConvolutionOptions& options, const Trial& trial) {
  INFO("x ", x, ", w ", w, ", stride ", options.stride, ", padding ", options.padding, ", dilation ", options.dilation,
       ", groups ", options.groups, " on ", describe(trial.device));
  const auto spatial = [](const Shape& shape) { return shape.slice(2, shape.size()); };
  const Index x_pixels = element_count(spatial(x));
  const Index taps = element_count(spatial(w));
  const auto define = [&](Bilinear& plain, const Shape& y) {
    const Index y_pixels = element_count(spatial(y));
    for (Index pair = 0; pair < y_pixels * taps; ++pair) {
      const std::optional<Index> pixel =
          pixel_under(spatial(x), unravel(pair / taps, spatial(y)), unravel(pair % taps, spatial(w)), options);
      for (Index plane = 0; pixel && plane < y[0] * y[1]; ++plane) {
        const Index output = plane % y[1];
        const Index first = plane / y[1] * x[1] + output / (y[1] / options.groups) * w[1];
        plain.add_terms(plane * y_pixels + pair / taps, w[1], first * x_pixels + *pixel, x_pixels,
                        output * w[1] * taps + pair % taps, taps);
      }
    }
  };
  return check_bilinear([&](const Vars& in) { return Vars{convolution(in[0], in[1], {}, options)}; }, x, w, trial,
                        define);
}

bool is_planar(const Shape& x, const Shape& w, const ConvolutionOptions& options, const Trial& trial) {
  const Graph graph;
  const Var y = convolution(graph.input("x", x), graph.input("w", w), {}, options);
  const detail_::ConvolutionSizes sizes = made_by<detail_::Convolution>(y)->sizes(graph.input_types(y.node()));
  return cpu::algorithm_for(sizes, trial.dtype, trial.device) == cpu::Algorithm::planar;
}

/// Of `count` matrices.
void check_product(Index count, Index rows, Index depth, Index columns, bool flip_a, bool flip_b, const Trial& trial) {
  const auto stack = [=](const Shape& matrix) { return count == 1 ? matrix : prepended(count, matrix); };
  const Shape a = stack(flip_a ? Shape{depth, rows} : Shape{rows, depth});
  const Shape b = stack(flip_b ? Shape{columns, depth} : Shape{depth, columns});
  INFO(a, " by ", b, ", flipped ", flip_a, " and ", flip_b, " on ", describe(trial.device));
  const Index a_row = flip_a ? 1 : depth;
  const Index b_column = flip_b ? depth : 1;
  const auto define = [&](Bilinear& plain, const Shape& y) {
    for (Index out = 0; out < element_count(y); ++out) {
      const Index matrix = out / columns / rows;
      plain.add_terms(out, depth, matrix * rows * depth + out / columns % rows * a_row, flip_a ? rows : 1,
                      matrix * depth * columns + out % columns * b_column, flip_b ? 1 : columns);
    }
  };
  check_bilinear(
      [&](const Vars& in) {
        return Vars{matmul(flip_a ? transpose(in[0]) : in[0], flip_b ? transpose(in[1]) : in[1])};
      },
      a, b, trial, define);
}

/// Each instruction set in turn.
Trial exact_trial(std::uint64_t seed, Dice& dice) {
  const std::vector<Isa> isas = available_isas();
  return {{.threads = 1 + static_cast<int>(dice.roll(5)), .isa = isas[seed % isas.size()], .winograd = false},
          dice.roll(4) == 0 ? DType::f64 : DType::f32};
}

Index some_channels(Dice& dice) { return dice.roll(4) == 0 ? 8 * (1 + dice.roll(9)) : 1 + dice.roll(20); }

Tensor normal_values(const Shape& shape, std::uint64_t seed) { return randn(shape, seed); }

}  // namespace

TEST_CASE("a sweep of direct convolutions") {
  for (std::uint64_t seed = 0; seed < seed_count(240); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const Index axes = 1 + dice.roll(3);
    const bool depthwise = dice.roll(5) == 0;
    const bool pointwise = dice.roll(5) == 0;
    const Index groups = depthwise ? some_channels(dice) : dice.pick<Index>({1, 1, 1, 2, 3});
    const Index inputs = depthwise ? 1 : some_channels(dice);
    Shape x{dice.pick<Index>({1, 1, 2, 3, 7}), groups * inputs};
    Shape w{groups * (depthwise ? dice.pick<Index>({1, 1, 2}) : some_channels(dice)), inputs};
    ConvolutionOptions options{.stride = {}, .padding = {}, .dilation = {}, .groups = groups};
    const auto most_padding = dice.pick<Index>({0, pointwise ? 0 : 1, 3});
    const auto most_dilation = dice.pick<Index>({1, 1, 3});
    const auto most_stride = dice.pick<Index>({1, 2, 4});
    const Index most_pixels = std::array<Index, 3>{600, 30, 8}.at(axes - 1) / dice.pick<Index>({1, 1, 8});
    for (Index axis = 0; axis < axes; ++axis) {
      w.push_back(pointwise ? 1 : 1 + dice.roll(axes == 3 ? 3 : 6));
      options.stride.push_back(1 + dice.roll(most_stride));
      options.dilation.push_back(1 + dice.roll(most_dilation));
      x.push_back((w.back() - 1) * options.dilation.back() + 1 + dice.roll(most_pixels));
    }
    for (Index side = 0; side < 2 * axes; ++side) options.padding.push_back(dice.roll(most_padding + 1));
    check_convolution(x, w, options, exact_trial(seed, dice));
  }
}

TEST_CASE("a sweep of convolutions with few channels, whose lanes hold windows") {
  std::uint64_t in_planes = 0;
  for (std::uint64_t seed = 0; seed < seed_count(90); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const Index axes = 1 + dice.roll(2);
    const auto groups = dice.pick<Index>({1, 1, 2, 5});
    Shape x{dice.pick<Index>({1, 2, 7}), groups * dice.pick<Index>({1, 1, 3, 6})};
    Shape w{groups * dice.pick<Index>({1, 1, 2, 3, 5}), x[1] / groups};
    ConvolutionOptions options{.stride = {}, .padding = {}, .dilation = {}, .groups = groups};
    for (Index axis = 0; axis < axes; ++axis) {
      w.push_back(2 + dice.roll(axes == 1 ? 20 : 4));
      options.stride.push_back(dice.pick<Index>({1, 1, 2, 3}));
      options.dilation.push_back(dice.pick<Index>({1, 1, 2}));
      x.push_back(2 * w.back() + (axes == 1 ? 100 + dice.roll(3000) : 20 * axis + dice.roll(30)));
    }
    for (Index side = 0; side < 2 * axes; ++side) options.padding.push_back(dice.roll(3));
    const Trial trial = exact_trial(seed, dice);
    in_planes += is_planar(x, w, options, trial) ? 1 : 0;
    check_convolution(x, w, options, trial);
  }
  CHECK(10 * in_planes >= seed_count(90));  // the narrower the vectors, the fewer
}

TEST_CASE("an idle lane passes no infinity to the gradient of the weights") {
  const Shape shape{1, 1, 30, 40};
  REQUIRE(is_planar(shape, {1, 1, 3, 3}, {}, {}));
  const Graph graph;
  const Var x = graph.constant(generate({DType::f32, shape}, [](Index i) { return i == 400 ? inf : 1; }));
  const Var w = graph.constant(ones({1, 1, 3, 3}));
  const double windows = 28 * 38;  // only their left column reads the image's
  CHECK(evaluate(gradient(sum(convolution(x, w)), w)).to_vector() ==
        std::vector{inf, windows, windows, inf, windows, windows, inf, windows, windows});
}

TEST_CASE("one image is cut into bands of rows") {
  for (const int threads : {1, 2, 5}) {
    const Trial trial{{.threads = threads, .winograd = false}};
    check_convolution({1, 16, 41, 40}, {20, 16, 3, 3}, {.padding = 1}, trial);
    check_convolution({2, 16, 83, 80}, {20, 16, 2, 3}, {.stride = 3, .padding = {1, 0, 0, 2}}, trial);
    check_convolution({1, 12, 3001}, {20, 12, 5}, {.padding = {36, 0}, .dilation = 9}, trial);
    check_convolution({1, 12, 5001}, {20, 12, 2}, {.padding = {2048, 0}, .dilation = 2048}, trial);
    check_convolution({1, 12, 1, 3001}, {20, 12, 1, 5}, {.stride = 2}, trial);
    check_convolution({1, 70, 37, 30}, {70, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 70}, trial);
  }
}

TEST_CASE("a window that is the whole image") {
  check_convolution({5, 6, 4, 3}, {7, 6, 4, 3}, {}, {});
  check_convolution({5, 6, 4, 3}, {7, 6, 4, 3}, {.stride = 3, .padding = {0, 0, 1, 2}}, {});
  check_convolution({5, 6, 4, 3}, {7, 6, 4, 3}, {.stride = 3, .padding = {1, 0, 0, 0}}, {});
}

TEST_CASE("padding, strides and dilations far beyond the image take no memory") {
  constexpr Index far = 1'000'000'000;
  check_convolution({2, 3, 4, 5}, {2, 3, 2, 2}, {.stride = far, .padding = far}, {});
  check_convolution({2, 3, 4, 5}, {2, 3, 3, 3}, {.padding = far, .dilation = far}, {});
}

TEST_CASE("a sweep of Winograd's method, within the error that the manual states") {
  for (std::uint64_t seed = 0; seed < seed_count(45); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    Trial trial{exact_trial(seed, dice).device, DType::f32, 2e-5, normal_values};
    const Index height = 8 + dice.roll(dice.roll(4) == 0 ? 50 : 10);
    const Shape x{dice.pick<Index>({2, 3, 7}), 7 + some_channels(dice), height, 8 + dice.roll(height > 18 ? 10 : 30)};
    const Shape w{7 + some_channels(dice), x[1], 3, 3};
    const ConvolutionOptions options{.padding = {dice.roll(4), 1 + dice.roll(2), 1 + dice.roll(2), dice.roll(4)}};
    const auto values = [&] {
      return run([&](const Var& a, const Var& b) { return convolution(a, b, {}, options); }, {randn(x, 1), randn(w, 2)},
                 {.device = trial.device});
    };
    const Results direct = values();
    trial.device.winograd = true;
    CHECK_FALSE(near(values(), direct, 0));  // or it has not run
    check_convolution(x, w, options, trial);
  }
}

TEST_CASE("a huge pixel or a NaN spoils only the windows that hold it") {
  const auto convolve = [](const Var& x, const Var& w) { return convolution(x, w, {}, {.padding = 1}); };
  for (const double pixel : {1e6, not_a_number}) {
    Tensor x = full({1, 16, 32, 32}, 1e-3);
    x.view<float>()[10 * 32 + 10] = static_cast<float>(pixel);
    const Tensor y = run(convolve, {x, ones({16, 16, 3, 3})}).y;
    for (Index row = 7; row < 14; ++row) {
      for (Index column = 7; column < 14; ++column) {
        const bool holds_it = std::abs(row - 10) <= 1 && std::abs(column - 10) <= 1;
        CHECK(near(full({}, y.at(32 * row + column)), {holds_it ? pixel : 0.144}, holds_it ? 2e-5 : 1e-6));
      }
    }
  }
}

TEST_CASE("one large channel hides no other's rounding error, and a window of zeros gives zeros") {
  const auto convolve = [](const Var& x, const Var& w) { return convolution(x, w, {}, {.padding = 1}); };
  const Shape shape{1, 16, 32, 32};
  const auto with = [&](const std::function<double(Index)>& pixel, const Tensor& w, double tolerance) {
    const std::vector inputs{generate({DType::f32, shape}, pixel), w};
    return near(run(convolve, inputs, {}, ones(shape)),
                run(convolve, inputs, {.device = {.winograd = false}}, ones(shape)), tolerance);
  };
  constexpr Index middle = 1024 + 32 * 13 + 13;
  CHECK(with([](Index i) { return i == 0 || i == middle ? 1e6 : 1e-3; }, ones({16, 16, 3, 3}), 1e-3));
  const Tensor apart = generate({DType::f32, {16, 16, 3, 3}}, [](Index i) { return i < 9 || i % 144 >= 9; });
  CHECK(with([](Index i) { return i < 1024 ? 1e5 : (i == middle ? 1e6 : 1e-3); }, apart, 1e-3));

  const Tensor margin = generate({DType::f32, shape}, [](Index i) { return i % 32 < 4 ? 0 : std::sin(i); });
  const Tensor y = run(convolve, {margin, randn({16, 16, 3, 3}, 1)}).y;
  CHECK(evaluate(max(abs(slice(Graph().constant(y), 3, {0, 3})))).item() == 0);
}

TEST_CASE("with one outlier anywhere, Winograd's method gives each element that the direct one does") {
  const auto convolve = [](const Var& x, const Var& w) { return convolution(x, w, {}, {.padding = 1}); };
  for (std::uint64_t seed = 0; seed < seed_count(108); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const Shape x{2 + dice.roll(2), 7 + some_channels(dice), 8 + dice.roll(seed % 5 == 0 ? 60 : 6), 8 + dice.roll(9)};
    const Shape w{7 + some_channels(dice), x[1], 3, 3};
    std::array operands{rand_uniform(x, 0, 1, 1), rand_uniform(w, 0, 1, 2),
                        rand_uniform({x[0], w[0], x[2], x[3]}, 0, 1, 3)};
    Tensor& spoilt = operands.at(seed % 3);
    spoilt.view<float>()[dice.roll(2) == 0 ? 0 : dice.roll(spoilt.size())] =
        static_cast<float>(std::array{inf, -inf, not_a_number, 1e5, 1e9, 1e35}.at(seed / 3 % 6));
    Device device = exact_trial(seed / 3, dice).device;
    const Results direct = run(convolve, {operands[0], operands[1]}, {.device = device}, operands[2]);
    device.winograd = true;
    CHECK(near(run(convolve, {operands[0], operands[1]}, {.device = device}, operands[2]), direct, 1e-3));
  }

  const Sequential net{Conv2d(8, {.padding = 1}), ReLU(), Conv2d(8, {.padding = 1}), GlobalAveragePool(), Linear(2)};
  Trainer trainer(net, SoftmaxCrossEntropy(), Sgd());
  Tensor images = randn({4, 8, 12, 12}, 1);
  trainer.step({images, zeros({4}, DType::i64)});
  const std::vector<Tensor> before = values_of(net);
  images.view<float>()[777] = static_cast<float>(inf);
  CHECK_FAILS("not finite", trainer.step({images, zeros({4}, DType::i64)}));
  CHECK(values_of(net) == before);
}

TEST_CASE("a sweep of products: narrow, short, deep and batched") {
  for (std::uint64_t seed = 0; seed < seed_count(300); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const auto count = dice.pick<Index>({1, 1, 1, 3, 200});
    const auto size = [&] { return 1 + dice.roll(dice.pick<Index>({1, 4, 20, count > 3 ? 20 : 100})); };
    std::array sizes{size(), size(), size()};
    if (count == 1) sizes.at(dice.roll(3)) += dice.pick<Index>({0, 255, 600});
    const bool flip_a = dice.roll(2) == 0;
    const bool flip_b = dice.roll(2) == 0;
    check_product(count, sizes[0], sizes[1], sizes[2], flip_a, flip_b, exact_trial(seed, dice));
  }
}

TEST_CASE("products that exceed the cache") {
  for (const Isa isa : available_isas()) {
    // A transposed a is copied, in more than one block along its rows, and for f32 along the depth too.
    check_product(1, 775, 260, 515, true, false, {{.threads = 1, .isa = isa}});
    check_product(1, 775, 65, 515, true, true, {{.threads = 2, .isa = isa}, DType::f64});
    // Rows that are too few to prefetch b, enough for the fast pace, and enough for the slow one.
    for (const Index rows : {5, 8, 26, 55})
      check_product(1, rows, 301, 1003, false, false, {{.threads = 1, .isa = isa}});
    check_product(1, 55, 301, 1003, false, true, {{.threads = 2, .isa = isa}, DType::f64});
  }
}

TEST_CASE("the epilogue of a product that exceeds the cache") {
  const auto layer = [](const Var& x, const Var& w, const Var& bias) { return relu(linear(x, w, bias)); };
  const std::vector operands{whole_numbers({390, 300}, 1), whole_numbers({450, 300}, 2), whole_numbers({450}, 3)};
  const Tensor dy = whole_numbers({390, 450}, 4);
  CHECK(near(run(layer, operands, {.device = {.threads = 1}}, dy),
             run(layer, operands, {.rewrites = {.built_in = false}}, dy), 0));
}

// A sanitizer or an emulator holds memory of its own.
#if defined(__linux__) && defined(__x86_64__) && !defined(COTAN_SANITIZED)
TEST_CASE("a program that is no longer kept leaves no memory behind") {
  const auto resident_megabytes = [] {
    Index pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages / 256;
  };
  Trainer trainer(Sequential{Conv1d(8), ReLU(), Conv1d(8), GlobalAveragePool(), Linear(2)}, SoftmaxCrossEntropy(),
                  Sgd(), {.kept_programs = 32});
  Index before = 0;
  for (Index length = 10; length < 400; ++length) {
    trainer.step({randn({2, 8, length}, 1), zeros({2}, DType::i64)});
    if (length == 50) before = resident_megabytes();
  }
  CHECK(resident_megabytes() - before < 15);
}
#endif
