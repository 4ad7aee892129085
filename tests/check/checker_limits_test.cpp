// The checker at the edge of what differences can see: it must neither blame what is right nor pass what it cannot see.
#include <numeric>

#include "support.hpp"

namespace {

using V = const Var&;
using G = const Adjoint&;

/// A function of each element and what is claimed to be its derivative, for T alone.
template <class T>
struct Pointwise {
  std::function<T(T x)> value;
  std::function<T(T x, std::size_t i)> slope;

  static Types setup(const Types& inputs) { return inputs; }
  void fprop(Forward<T> call) const { std::ranges::transform(call.x(), call.y().begin(), value); }
  void bprop(Backward<T> call) const {
    for (std::size_t i = 0; i < call.x().size(); ++i) call.dx()[i] = call.dy()[i] * slope(call.x()[i], i);
  }
};

template <class Definition>
GradientReport check_op(const Definition& op, const std::vector<Tensor>& inputs, const CheckOptions& options = {}) {
  return check_gradients([&](const Vars& in) { return apply(op, in); }, inputs, options);
}

bool says(const GradientReport& report, const std::string& text) {
  return message(report).find(text) != std::string::npos;
}

bool names(const GradientReport& report, const std::string& op, const std::string& what) {
  return !report && report.culprits.size() == 1 && report.culprits[0].find(op) != std::string::npos &&
         report.culprits[0].find(what) != std::string::npos;
}

struct LazyCube {
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& x) { return {x[0] * x[0] * x[0]}; }
  static Vars bprop(G g) { return {3 * g.dy() * g.x() * stop_gradient(g.x())}; }
};

/// The gradient is the same for both kernels, so only the values show that they differ.
struct TwoFaced {
  static Types setup(const Types& inputs) { return inputs; }
  template <class T>
  static void fprop(Forward<T> call) {
    std::ranges::transform(call.x(), call.y().begin(), [](T x) { return 2 * x + (sizeof(T) == 4 ? T{0.5} : 0); });
  }
  static Vars bprop(G g) { return {2 * g.dy()}; }
};

struct Shift {
  double amount;

  static Types setup(const Types& inputs) { return inputs; }
  template <class T>
  void fprop(Forward<T> call) const {
    std::ranges::transform(call.x(), call.y().begin(), [&](T x) { return static_cast<T>(x + amount); });
  }
  static Vars bprop(G g) { return {g.dy()}; }
  bool operator==(const Shift&) const { return true; }
};

/// Right itself, but two nodes of its gradient merge.
struct ShiftedSquare {
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& x) { return {x[0] * x[0]}; }
  static Vars bprop(G g) { return {g.dy() * (apply(Shift{1}, g.x()) + apply(Shift{-1}, g.x()))}; }
};

/// Doubles the first entry of the last axis, and wrongly says that the order of the axes does not matter.
struct FirstColumn {
  static Types setup(const Types& inputs) { return inputs; }
  template <class T>
  static void fprop(Forward<T> call) {
    for (std::size_t i = 0; i < call.x().size(); ++i)
      call.y()[i] = call.x()[i] * (i % call.x().shape.back() == 0 ? 2 : 1);
  }
  static Vars bprop(G g) { return {apply(FirstColumn{}, g.dy())}; }
  FirstColumn permuted(const Axes&) const { return *this; }
};

struct WantsTheOther {
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Vars lower(const Vars& x) { return {x[0] * x[1]}; }
  static Vars bprop(G g) { return {g.wants(0) ? g.dy() * g.x(1) : Var(), g.wants(0) ? g.dy() * g.x(0) : Var()}; }
};

/// Built-in ops as one custom op, with their gradient as its own.
struct Opaque {
  Function function;

  Types setup(const Types& inputs) const {
    return types_of(function({Graph().input("x", inputs[0].shape, inputs[0].dtype)}));
  }
  Vars lower(const Vars& x) const { return function(x); }
  Vars bprop(G g) const {
    Vars dy;
    for (Index i = 0; i < std::ssize(g.outputs()); ++i) dy.push_back(g.dy(i));
    return gradients(function(g.inputs()), g.x(), {.output_gradients = dy});
  }
};

struct SoftmaxKernels {
  static Types setup(const Types& inputs) { return inputs; }
  template <class T>
  static void fprop(Forward<T> call) {
    const T largest = std::ranges::max(call.x());
    std::ranges::transform(call.x(), call.y().begin(), [&](T x) { return std::exp(x - largest); });
    const T total = std::accumulate(call.y().begin(), call.y().end(), T{0});
    for (T& y : call.y()) y /= total;
  }
  template <class T>
  static void bprop(Backward<T> call) {
    const T mean = std::inner_product(call.y().begin(), call.y().end(), call.dy().begin(), T{0});
    std::ranges::transform(call.y(), call.dy(), call.dx().begin(), [&](T y, T dy) { return y * (dy - mean); });
  }
};

/// y = x / 2, which both kernels find by iterating until the residual is small.
struct Halving {
  double residual;

  static Types setup(const Types& inputs) { return inputs; }
  void solve(View<const double> from, View<double> to) const {
    std::ranges::transform(from, to.begin(), [&](double x) {
      double y = 0;
      for (int step = 0; step < 500 && std::abs(2 * y - x) > residual; ++step) y -= 0.2 * (2 * y - x);
      return y;
    });
  }
  void fprop(Forward<double> call) const { solve(call.x(), call.y()); }
  void bprop(Backward<double> call) const { solve(call.dy(), call.dx()); }
};

}  // namespace

TEST_CASE("a saturated softmax is never blamed") {
  for (std::uint64_t seed = 0; seed < seed_count(20); ++seed) {
    for (const double spread : {10, 30, 300}) {
      const Tensor z = randn({4, 5}, seed);
      const Tensor logits = generate(z.type(), [&](Index i) { return spread * z.at(i); });
      const GradientReport report = check_gradients([](V x) { return softmax(x); }, {logits}, {.seed = seed});
      CHECK_MESSAGE(report.verdict <= (spread == 10 ? Verdict::passed : Verdict::too_little_precision), report);
    }
  }
}

TEST_CASE("nor is its bprop called nonlinear for the terms that it loses") {
  for (std::uint64_t seed = 0; seed < seed_count(10); ++seed) {
    for (const DType dtype : {DType::f32, DType::f64, DType::f16}) {
      const Tensor logits = generate({dtype, {2}}, [z = randn({2}, seed)](Index i) { return 20 * z.at(i); });
      const GradientReport report = check_op(SoftmaxKernels{}, {logits}, {.seed = seed});
      CHECK_MESSAGE(report.verdict <= Verdict::too_little_precision, report);
    }
  }
}

TEST_CASE("a float-only op is checked in f32 where its data are f16") {
  const Pointwise<float> sine{[](float x) { return std::sin(x); }, [](float x, auto) { return std::cos(x); }};
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const GradientReport report = check_op(sine, {randn({20}, 1, dtype)});
    CHECK_MESSAGE(report, report);
  }
}

TEST_CASE("a tiny entry beside a pole gets a step of its own size") {
  const auto strict_log = [](double x) { return x > 0 ? std::log(x) : throw std::domain_error("not positive"); };
  for (const GradientReport& report :
       {check_gradients([](V x) { return log(x); }, {tensor({2}, {1e-9, 2})}),
        check_gradients([](V x) { return sqrt(x); }, {tensor({2}, {1e-12, 2})}, {.second_order = true}),
        check_gradients([](V x) { return 1 / x; }, {tensor({2}, {1e-9, 2})}),
        check_gradients([](V x) { return pow(x, 0.3); }, {tensor({2}, {1e-200, 2}, DType::f64)}),
        check_op(Pointwise<double>{strict_log, [](double x, auto) { return 1 / x; }},
                 {tensor({2}, {1e-9, 2}, DType::f64)})}) {
    CHECK_MESSAGE(report, report);
    CHECK(report.inputs.at(0).entries == 2);
  }
  const Tensor many = generate({DType::f32, {500}}, [](Index i) { return i == 77 ? 1e-9 : 1.0 + i; });
  const GradientReport large = check_gradients([](V x) { return log(x); }, {many});
  CHECK_MESSAGE(large, large);
  CHECK(large.inputs.at(0).directions == 3);

  const Pointwise<double> clamped{[](double x) { return std::log(x); },
                                  [](double x, auto) { return 1 / std::max(x, 1e-8); }};
  CHECK(check_op(clamped, {tensor({2}, {1e-9, 2}, DType::f64)}).verdict == Verdict::wrong_gradient);
}

TEST_CASE("a stop_gradient inside a bprop spoils the second order") {
  CHECK(check_op(LazyCube{}, {ones({})}));
  const GradientReport report = check_op(LazyCube{}, {ones({})}, {.second_order = true});
  CHECK_MESSAGE(names(report, "gradient of LazyCube", "stop_gradient"), report);
  const GradientEntry& entry = report.inputs.at(1).wrong.at(0);
  CHECK(entry.expected / entry.bprop == doctest::Approx(2));
  CHECK(!check_gradients([](V x) { return gradient(apply(LazyCube{}, x), x); }, {ones({})}));
}

TEST_CASE("the real program's values are compared too") {
  const Tensor x = randn({5}, 1);
  const GradientReport kernels = check_gradients([](V v) { return 3 * apply(TwoFaced{}, exp(v)) - v; }, {x});
  CHECK_MESSAGE(names(kernels, "TwoFaced", "different functions"), kernels);

  const GradientReport merged = check_gradients([](V v) { return apply(Shift{1}, v) + apply(Shift{2}, v); }, {x});
  CHECK_MESSAGE(names(merged, "Shift", "operator=="), merged);
  const GradientReport in_gradient = check_op(ShiftedSquare{}, {x});
  CHECK_MESSAGE(names(in_gradient, "gradient of ShiftedSquare: Shift", "operator=="), in_gradient);

  const GradientReport permuted =
      check_gradients([](V v) { return apply(FirstColumn{}, average_pool(v, 2)); }, {randn({1, 3, 4, 4}, 1)});
  CHECK_MESSAGE(names(permuted, "FirstColumn", "permuted"), permuted);
}

TEST_CASE("each gradient is also checked alone") {
  const GradientReport report =
      check_gradients([](V a, V b) { return tanh(apply(WantsTheOther{}, exp(a), b)); }, {randn({3}, 1), randn({3}, 2)});
  CHECK_MESSAGE(names(report, "WantsTheOther", "for input 1, right beside the other gradients"), report);
}

TEST_CASE_TEMPLATE("a slope that rounding hides is no pass", T, float, double) {
  const DType dtype = dtype_of<T>();
  for (std::uint64_t seed = 0; seed < seed_count(10); ++seed) {
    for (const T ulps : {3, 100, 10000}) {
      const T size = ulps * std::numeric_limits<T>::epsilon();
      const Pointwise<T> flipped{[=](T x) { return 1 + size * std::sin(x); },
                                 [=](T x, auto) { return -size * std::cos(x); }};
      const GradientReport report = check_op(flipped, {randn({20}, seed, dtype)}, {.seed = seed});
      CHECK_MESSAGE(!report, report);
    }
  }
}

TEST_CASE("nor is one that varies too fast, which is no kink") {
  for (std::uint64_t seed = 0; seed < seed_count(10); ++seed) {
    for (const std::size_t wrong : {0, 1, 12}) {
      const Pointwise<float> fast{
          [](float x) { return std::sin(3000 * x); },
          [=](float x, auto i) { return (i < wrong ? -3000.0F : 3000.0F) * std::cos(3000 * x); }};
      const Tensor x =
          generate({DType::f32, {20}}, [z = randn({20}, seed)](Index i) { return z.at(i) / (i < 12 ? 1 : 1e3); });
      const GradientReport report = check_op(fast, {x}, {.seed = seed});
      CHECK_MESSAGE((wrong > 0 ? !report : report.verdict <= Verdict::too_little_precision), report);
    }
  }
}

TEST_CASE("a pass says how small an error it could have seen") {
  const Tensor x = randn({100'000}, 1);
  for (std::uint64_t seed = 0; seed < seed_count(3); ++seed) {
    for (const float factor : {0.0F, 1.1F, 30.0F}) {
      const Pointwise<float> op{[](float v) { return 2 * v; },
                                [=](float, auto i) { return i == 777 ? 2 * factor : 2; }};
      const GradientReport report = check_op(op, {x}, {.seed = seed});
      INFO(report);
      CHECK((!report || report.inputs.at(0).sensitivity >= std::abs(factor - 1)));
      CHECK((!report || says(report, "the smallest error in one entry that it could have seen")));
      if (factor == 30) CHECK(report.verdict == Verdict::wrong_gradient);
    }
  }
}

TEST_CASE("a solver is checked at its own tolerance, which the report suggests") {
  // The root y of y^3 + y = x, whose derivative is 1 / (3 y^2 + 1).
  const auto by_bisection = [](double x) {
    double low = -2;
    double high = 2;
    while (high - low > 1e-5) (std::pow((low + high) / 2, 3) + (low + high) / 2 < x ? low : high) = (low + high) / 2;
    return low;
  };
  const auto by_iteration = [](double x) {
    double y = 0;
    while (std::abs(y * y * y + y - x) > 1e-5) y -= 0.1 * (y * y * y + y - x);
    return y;
  };
  for (const std::function<double(double)> solve : {+by_bisection, +by_iteration}) {
    const auto check = [&](double factor, double tolerance) {
      const Pointwise<double> root{solve, [=](double x, auto) { return factor / (3 * std::pow(solve(x), 2) + 1); }};
      return check_op(root, {rand_uniform({8}, 0.5, 3, 1, DType::f64)}, {.tolerance = tolerance});
    };
    const GradientReport exact = check(1, 0);
    CHECK(!exact);
    CHECK_MESSAGE(says(exact, "the check passes with .tolerance = "), exact);
    CHECK_MESSAGE(check(1, 1e-5), check(1, 1e-5));
    CHECK(check(1.1, 1e-5).verdict == Verdict::wrong_gradient);
    CHECK(!says(check(2, 0), ".tolerance"));
  }
  CHECK_FAILS("tolerance must be", check_op(LazyCube{}, {ones({})}, {.tolerance = 0.1}));
}

TEST_CASE("at a coarse tolerance a smooth solver has no kinks, and one wrong entry is no factor") {
  const auto solve = [](double x) {
    double y = 0;
    while (std::abs(y * y * y + y - x) > 1e-4) y -= 0.05 * (y * y * y + y - x);
    return y;
  };
  const auto check = [&](const Tensor& x, double first, std::uint64_t seed) {
    const Pointwise<double> root{
        [&](double v) { return solve(v) + 3; },
        [&](double v, auto i) { return (i == 0 ? first : 1) / (3 * std::pow(solve(v), 2) + 1); }};
    return check_op(root, {x}, {.seed = seed, .tolerance = 1e-4});
  };
  for (std::uint64_t seed = 0; seed < seed_count(10); ++seed) {
    const GradientReport right = check(randn({8}, seed, DType::f64), 1, seed);
    CHECK_MESSAGE(right.verdict <= Verdict::too_little_precision, right);
    CHECK_MESSAGE(right.inputs.at(0).kinks.empty(), right);
    const GradientReport wrong = check(tensor({2}, {0.5, 1}, DType::f64), 2, seed);
    CHECK_MESSAGE(names(wrong, "Pointwise", "the single entry [0]"), wrong);
  }
}

TEST_CASE("a bprop that iterates to a fixed residual counts as linear") {
  for (std::uint64_t seed = 0; seed < seed_count(3); ++seed) {
    for (const auto& [residual, tolerance] : {std::pair(1e-11, 0.0), std::pair(1e-5, 1e-5)}) {
      const GradientReport report = check_op(Halving{residual}, {rand_uniform({5}, 1, 2, seed, DType::f64)},
                                             {.seed = seed, .tolerance = tolerance});
      CHECK_MESSAGE(report, report);
    }
  }
}

TEST_CASE("right ops are not blamed at ties and kinks, or where their gradient is all rounding") {
  const std::vector<Function> functions{as_function([](V x) { return max(x); }),
                                        as_function([](V x) { return top_k(x, 2).values; }),
                                        as_function([](V x) { return top_k(x, x.size()).values; }),
                                        as_function([](V x) { return select(top_k(x, 2).values, 0, 1); }),
                                        as_function([](V x) { return abs(x); }),
                                        as_function([](V x) {
                                          return Vars{relu(x), relu(-x)};
                                        }),
                                        as_function([](V x) { return maximum(x, select(x, 0, 0)); }),
                                        as_function([](V x) { return clip(x, 0, 1) + floor(x); }),
                                        as_function([](V x) { return softmax(8 * x); }),
                                        as_function([](V x) { return x - mean(x) + sum(x - mean(x)); })};
  for (std::uint64_t seed = 0; seed < seed_count(3); ++seed) {
    for (const DType dtype : {DType::f32, DType::f64, DType::f16}) {
      for (const Index size : {2, 7, 150}) {
        const Tensor x = rand_integers({size}, 2, seed).to(dtype);
        for (const Function& function : functions) {
          for (const GradientReport& report :
               {check_gradients(function, {x}, {.seed = seed}),
                check_gradients([&](V v) { return apply_all(Opaque{function}, v); }, {x}, {.seed = seed})}) {
            CHECK_MESSAGE(report.verdict <= Verdict::too_little_precision, (&function - functions.data()), ", seed ",
                          seed, ": ", report);
          }
        }
      }
    }
  }
}

TEST_CASE("no op is blamed where kinks of several meet") {
  const Tensor x = tensor({3}, {-1, 0, 2});
  const auto rectify = [](V v) { return apply(Opaque{as_function([](V a) { return relu(a); })}, v); };
  const GradientReport leaky = check_gradients([&](V v) { return rectify(v) - 0.5 * rectify(-v); }, {x});
  CHECK_MESSAGE((leaky && says(leaky, "kinks that cancel")), leaky);

  // This one is smooth, with a slope of 1, so a gradient of 0 is wrong.
  const GradientReport identity = check_gradients([&](V v) { return rectify(v) - rectify(-v); }, {x});
  CHECK(identity.inputs.at(0).wrong.size() == 1);
  CHECK_MESSAGE((identity.culprits.empty() && says(identity, "kinks that cancel")), identity);
}

TEST_CASE("a float-only op does not fail the network round it") {
  const Layer sine = [](V x) {
    return apply(Pointwise<float>{[](float v) { return std::sin(v); }, [](float v, auto) { return std::cos(v); }}, x);
  };
  std::uint64_t passes = 0;
  for (std::uint64_t seed = 0; seed < seed_count(5); ++seed) {
    const GradientReport dense = check_gradients(Sequential{Linear(8), BatchNorm(), ReLU(), sine, Linear(3)},
                                                 {randn({6, 4}, seed)}, {.seed = seed});
    CHECK_MESSAGE(dense, dense);
    const GradientReport images =
        check_gradients(Sequential{Conv2d(4), BatchNorm(), ReLU(), MaxPool2d(2), sine, Flatten(), Linear(3)},
                        {randn({3, 2, 8, 8}, seed)}, {.seed = seed});
    CHECK_MESSAGE(images.verdict <= Verdict::too_little_precision,
                  images);  // an f32 step may cross kinks on both sides
    passes += images ? 1 : 0;
  }
  CHECK(5 * passes >= 4 * seed_count(5));
}
