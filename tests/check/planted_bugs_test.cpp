// Mistakes that people make in gradients and kernels. The checker must catch each, and say what it is.
#include "support.hpp"

namespace {

using V = const Var&;
using G = const Adjoint&;

/// A right forward function with whatever gradient it is given.
struct Planted {
  Function forward;
  std::function<Vars(G)> backward;

  Types setup(const Types& inputs) const {
    const Graph scratch;
    Vars vars;
    for (const Type& type : inputs) vars.push_back(scratch.input("x", type.shape, type.dtype));
    return types_of(forward(vars));
  }
  Vars lower(const Vars& inputs) const { return forward(inputs); }
  Vars bprop(G g) const { return backward(g); }
};

struct Bug {
  const char* name;
  Planted op;
  std::vector<Tensor> inputs;
  const char* diagnosis = "bprop is wrong";
};

template <class Forward>
Bug bug(const char* name, const std::vector<Tensor>& inputs, Forward forward, Vars (*backward)(G),
        const char* diagnosis = "bprop is wrong") {
  return {name, {as_function(forward), backward}, inputs, diagnosis};
}

/// Ones, but for `value` at one element.
Var spike(V like, Index at, double value) {
  return like.graph().constant(generate(like.type(), [=](Index i) { return i == at ? value : 1; }));
}

Var normalized(V x) { return 2 * batch_norm(x).y; }

/// The right gradient of `normalized` without γ, from any dy.
Var norm_gradient(V dy, V x) {
  const Normalized batch = batch_norm(x);
  return batch_norm_gradient(dy, x, batch.mean, batch.inverse_std).x;
}

std::vector<Bug> gradient_bugs() {
  const Tensor x = randn({4, 4}, 1);
  const Tensor w = randn({4, 4}, 2);
  const Tensor positive = rand_uniform({4, 4}, 0.5, 2, 3);
  const Tensor large = randn({100, 200}, 4);
  const Tensor column = tensor({4, 1}, {1, 2, 3, 4});
  const Tensor image = randn({1, 1, 4, 4}, 5);
  const auto exponential = [](V a) { return exp(a); };
  const auto squared = [](V a) { return a * a; };
  return {
      bug(
          "wrong sign", {x}, exponential, [](G g) -> Vars { return {-g.dy() * g.y()}; }, "wrong sign"),
      bug(
          "lost factor", {x}, squared, [](G g) -> Vars { return {g.dy() * g.x()}; }, "constant factor of 0.5"),
      bug(
          "0.1% too large", {x}, exponential, [](G g) -> Vars { return {g.dy() * g.y() * 1.001}; },
          "constant factor of 1.001"),
      bug(
          "0.1% too large, in a large input", {large}, exponential,
          [](G g) -> Vars { return {g.dy() * g.y() * 1.001}; }, "constant factor of 1.001"),
      bug(
          "one entry", {x}, squared, [](G g) -> Vars { return {2 * g.dy() * g.x() * spike(g.x(), 6, 1.01)}; },
          "single entry [1,2]"),
      bug(
          "one entry of 20,000", {large}, exponential,
          [](G g) -> Vars { return {g.dy() * g.y() * spike(g.x(), 12345, 0)}; }, "single entry [61,145]"),
      bug(
          "a small entry beside huge ones", {tensor({3}, {30, 0, 25})}, exponential,
          [](G g) -> Vars { return {g.dy() * g.y() * spike(g.x(), 1, 2)}; }, "single entry [1]"),
      bug(
          "no gradient", {x, w}, [](V a, V b) { return a * b; },
          [](G g) -> Vars {
            return {g.dy() * g.x(1), {}};
          },
          "for input 1, bprop gives zeros"),
      bug(
          "x for y", {x}, [](V a) { return tanh(a); }, [](G g) -> Vars { return {g.dy() * (1 - square(g.x()))}; }),
      bug("dy forgotten", {x}, exponential, [](G g) -> Vars { return {g.y()}; }),
      bug("dy squared", {x}, exponential, [](G g) -> Vars { return {square(g.dy()) * g.y()}; }),
      bug(
          "sign of dy lost", {x}, exponential, [](G g) -> Vars { return {sqrt(square(g.dy())) * g.y()}; },
          "wrong sign"),
      bug(
          "operands swapped", {x, w}, [](V a, V b) { return a * b; },
          [](G g) -> Vars {
            return {g.dy() * g.x(0), g.dy() * g.x(1)};
          }),
      bug(
          "quotient rule", {x, positive}, [](V a, V b) { return a / b; },
          [](G g) -> Vars {
            return {g.dy() / g.x(1), -g.dy() * g.y()};
          },
          "for input 1"),
      bug(
          "transpose forgotten", {x, w}, [](V a, V b) { return matmul(a, b); },
          [](G g) -> Vars {
            return {matmul(g.dy(), g.x(1)), matmul(transpose(g.x(0)), g.dy())};
          },
          "for input 0"),
      bug(
          "order not inverted", {randn({2, 2, 2}, 1)},
          [](V a) {
            return transpose(a, {1, 2, 0});
          },
          [](G g) -> Vars {
            return {transpose(g.dy(), {1, 2, 0})};
          }),
      bug(
          "transposed", {randn({3, 3}, 1)}, squared, [](G g) -> Vars { return {transpose(2 * g.dy() * g.x())}; },
          "the transpose of the gradient"),
      bug(
          "written column by column", {randn({2, 3}, 1)}, squared,
          [](G g) -> Vars { return {reshape(transpose(2 * g.dy() * g.x()), g.x().shape())}; },
          "the transpose of the gradient"),
      bug(
          "read column by column", {randn({30, 40}, 1)}, squared,
          [](G g) -> Vars {
            return {transpose(reshape(2 * g.dy() * g.x(), {40, 30}))};
          },
          "the transpose of the gradient"),
      bug(
          "Jacobian for its transpose", {randn({5}, 1)}, [](V a) { return cumsum(a, 0); },
          [](G g) -> Vars { return {cumsum(g.dy(), 0)}; }, "must use its transpose"),
      bug(
          "steep at a kink", {tensor({3}, {-1, 0, 2})}, [](V a) { return abs(a); },
          [](G g) -> Vars { return {g.dy() * where(equal(g.x(), 0), 1000, sign(g.x()))}; }, "kink at [1]"),
      bug(
          "steep at a kink of a large input",
          {generate(large.type(), [&](Index i) { return i == 7 ? 0 : large.at(i); })}, [](V a) { return abs(a); },
          [](G g) -> Vars { return {g.dy() * where(equal(g.x(), 0), 1000, sign(g.x()))}; }, "[0,7]"),
      bug(
          "a little too steep at the only kink", {zeros({})}, [](V a) { return relu(a); },
          [](G g) -> Vars { return {g.dy() * where(equal(g.x(), 0), 1.1, relu(sign(g.x())))}; }, "not between"),
      bug(
          "downhill at kinks", {zeros({4})}, [](V a) { return relu(a); },
          [](G g) -> Vars { return {g.dy() * where(equal(g.x(), 0), -0.5, relu(sign(g.x())))}; }, "not between"),
      bug(
          "twice the gradient for each of a tie", {tensor({3}, {2, 2, 1})}, [](V a) { return max(a); },
          [](G g) -> Vars {
            const Var wins = cast(equal(g.x(), g.y()), g.y().dtype());
            return {g.dy() * wins * sum(wins)};
          },
          "not between"),
      bug(
          "mean as sum", {x}, [](V a) { return mean(a); },
          [](G g) -> Vars { return {broadcast_to(g.dy(), g.x().shape())}; }, "constant factor of 16"),
      bug(
          "broadcast averaged", {x, randn({4}, 1)}, [](V a, V b) { return a + b; },
          [](G g) -> Vars {
            return {g.dy(), mean(g.dy(), {0})};
          },
          "factor of 0.25"),
      bug(
          "leaky ReLU gradient", {x}, [](V a) { return relu(a); },
          [](G g) -> Vars { return {where(g.x() > 0, g.dy(), 0.01 * g.dy())}; }),
      bug(
          "ReLU gated by dy", {randn({8, 8}, 1)}, [](V a) { return relu(a); },
          [](G g) -> Vars { return {relu(g.dy())}; }),
      bug(
          "softmax without its cross terms", {x}, [](V a) { return exp(a) / sum(exp(a), {1}, {.keep_axes = true}); },
          [](G g) -> Vars { return {g.dy() * g.y() * (1 - g.y())}; }),
      bug(
          "kernel not flipped", {image},
          [](V a) {
            return convolution(a, cast(a.graph().constant(randn({1, 1, 3, 3}, 1)), a.dtype()), {}, {.padding = 1});
          },
          [](G g) -> Vars {
            return {convolution(g.dy(), cast(g.x().graph().constant(randn({1, 1, 3, 3}, 1)), g.x().dtype()), {},
                                {.padding = 1})};
          }),
      bug(
          "stray epsilon", {positive}, [](V a) { return log(a); },
          [](G g) -> Vars { return {g.dy() / (g.x() + 1e-4)}; }),
      bug(
          "wrong in f32 alone", {x}, exponential,
          [](G g) -> Vars { return {g.dy() * g.y() * (g.x().dtype() == DType::f32 ? 1.01 : 1)}; },
          "in the real f32 program"),
      bug(
          "batch norm: zeros", {column}, normalized, [](G g) -> Vars { return {0 * g.dy()}; }, "gives zeros"),
      bug(
          "batch norm: no γ", {column}, normalized, [](G g) -> Vars { return {norm_gradient(g.dy(), g.x())}; },
          "constant factor of 0.5"),
      bug(
          "batch norm: NaN", {column}, normalized, [](G g) -> Vars { return {g.dy() * not_a_number}; },
          "bprop is not finite"),
      bug("batch norm: ignores dy", {column}, normalized,
          [](G g) -> Vars { return {2 * norm_gradient(g.x() * g.x(), g.x())}; }),
      bug("batch norm: statistics as constants", {column}, normalized,
          [](G g) -> Vars { return {2 * g.dy() * batch_norm(g.x()).inverse_std}; }),
  };
}

enum class Fault : std::uint8_t { none, overrun, underrun, changes_input, adds, varies, skips_last, scratch_overrun };

/// y = 2x, with a fault in one of its two kernels.
struct Faulty {
  Fault in_fprop;
  Fault in_bprop;

  static Types setup(const Types& inputs) { return inputs; }
  static Index scratch_size(const Types&) { return 16; }

  template <class T>
  static void twice(View<const T> from, View<T> to, std::span<T> scratch, Fault fault) {
    static int calls = 0;
    for (std::size_t i = 0; i < to.size() - (fault == Fault::skips_last ? 1 : 0); ++i)
      to[i] = 2 * from[i] + (fault == Fault::adds ? to[i] : 0);
    if (fault == Fault::overrun) to.data()[to.size()] = 0;
    if (fault == Fault::underrun) to.data()[-1] = 1;
    if (fault == Fault::changes_input) const_cast<T&>(from[0]) *= 2;
    if (fault == Fault::varies) to[0] += static_cast<T>(++calls);
    if (fault == Fault::scratch_overrun) scratch.data()[scratch.size()] = 1;
  }

  template <class T>
  void fprop(Forward<T> call) const {
    twice(call.x(), call.y(), call.scratch(), in_fprop);
  }
  template <class T>
  void bprop(Backward<T> call) const {
    twice(call.dy(), call.dx(), call.scratch(), in_bprop);
  }
};

struct ClipsGradient {
  static Types setup(const Types& inputs) { return inputs; }
  template <class T>
  static void fprop(Forward<T> call) {
    std::ranges::copy(call.x(), call.y().begin());
  }
  template <class T>
  static void bprop(Backward<T> call) {
    std::ranges::transform(call.dy(), call.dx().begin(), [](T dy) { return std::clamp<T>(dy, -10, 10); });
  }
};

bool blames(const GradientReport& report, const std::string& op, const std::string& what) {
  return report.culprits.size() == 1 && report.culprits[0].find(op) != std::string::npos &&
         report.culprits[0].find(what) != std::string::npos;
}

}  // namespace

TEST_CASE("every planted gradient bug is caught and diagnosed") {
  for (const Bug& planted : gradient_bugs()) {
    for (std::uint64_t seed = 0; seed < seed_count(2); ++seed) {
      const GradientReport report =
          check_gradients([&](const Vars& in) { return apply(planted.op, in); }, planted.inputs, {.seed = seed});
      INFO(std::string(planted.name), ", seed ", seed, ": ", report);
      CHECK(report.verdict >= Verdict::not_finite);
      CHECK(blames(report, "Planted", planted.diagnosis));
    }
  }
}

TEST_CASE("a bprop that is not linear in dy is caught, at any size and for any output") {
  const std::vector<std::pair<std::string, Var (*)(V)>> distortions{
      {"sign", [](V dy) { return abs(dy); }},
      {"one side", [](V dy) { return relu(dy); }},
      {"clipped", [](V dy) { return clip(dy, -10, 10); }},
      {"clipped below, far out", [](V dy) { return maximum(dy, -1e6); }},
      {"norm clipped", [](V dy) { return dy / maximum(vector_norm(dy) / 100, 1); }},
      {"flushed", [](V dy) { return where(abs(dy) < 1e-7, 0, dy); }},
      {"NaN for zero", [](V dy) { return dy * abs(dy) / abs(dy); }},
      {"offset for zero", [](V dy) { return where(equal(dy, 0), 1, dy); }},
      {"clipped in f32 alone", [](V dy) { return dy.dtype() == DType::f32 ? clip(dy, -10, 10) : dy; }},
      {"clipped in f64 alone", [](V dy) { return dy.dtype() == DType::f64 ? clip(dy, -10, 10) : dy; }}};
  for (const auto& distortion : distortions) {
    const Planted op{as_function([](V a) {
                       return Vars{sin(a), a * a};
                     }),
                     [&](G g) -> Vars { return {g.dy(0) * cos(g.x()) + 2 * g.x() * distortion.second(g.dy(1))}; }};
    for (const Shape& shape : {Shape{}, Shape{3}, Shape{300}}) {
      for (std::uint64_t seed = 0; seed < seed_count(2); ++seed) {
        const GradientReport report =
            check_gradients([&](V x) { return apply_all(op, x); }, {rand_uniform(shape, 0.5, 2, 1)}, {.seed = seed});
        INFO(distortion.first, ", seed ", seed, ": ", report);
        CHECK(report.verdict == Verdict::wrong_gradient);
        CHECK(blames(report, "Planted", "not linear in dy"));
      }
    }
  }
}

TEST_CASE("so is one that scales with dy, and does not add") {
  const Planted drops_small{as_function([](V a) { return a * a; }), [](G g) -> Vars {
                              return {2 * g.x() * where(abs(g.dy()) < 0.2 * max(abs(g.dy())), 0, g.dy())};
                            }};
  for (std::uint64_t seed = 0; seed < seed_count(2); ++seed) {
    const GradientReport report =
        check_gradients([&](V x) { return apply(drops_small, x); }, {rand_uniform({4}, 1, 2, 1)}, {.seed = seed});
    CHECK_MESSAGE(blames(report, "Planted", "for dy in two terms"), report);
  }
}

TEST_CASE("and a kernel that clips dy, in each dtype and inside a loop") {
  for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16}) {
    const auto step = [](const Vars&, const Vars& slices) { return Scanned{{}, {apply(ClipsGradient{}, slices[0])}}; };
    const GradientReport report =
        check_gradients([&](V x) { return scan(step, {}, {x}).outputs[0]; }, {randn({9, 1}, 1, dtype)});
    CHECK_MESSAGE(blames(report, "ClipsGradient", "not linear in dy: for dy times 1024"), report);
  }
}

TEST_CASE("a bprop that gives up when one output has no gradient") {
  const Planted op{as_function([](V a) {
                     return Vars{sin(a), 2 * a};
                   }),
                   [](G g) -> Vars { return {g.has_dy(0) ? g.dy(0) * cos(g.x()) + 2 * g.dy(1) : Var()}; }};
  const GradientReport report = check_gradients([&](V x) { return apply_all(op, x); }, {randn({3}, 1)});
  CHECK_MESSAGE(blames(report, "Planted", "when only output 1 has a gradient"), report);
}

TEST_CASE("the faulty node is named inside a whole network") {
  const Planted wrong{as_function([](V a) { return tanh(a); }),
                      [](G g) -> Vars { return {1.001 * g.dy() * (1 - square(g.y()))}; }};
  const Layer faulty = [&](V x) { return apply(wrong, x); };
  const std::string place = message("planted_bugs_test.cpp:", __LINE__ - 1, ": layer 3: Planted");
  const Sequential net{Conv2d(4), SpatialBatchNorm(), Tanh(), faulty, MaxPool2d(2), Flatten(), Linear(3)};
  const GradientReport report = check_gradients(net, {randn({3, 2, 8, 8}, 1)});
  CHECK_MESSAGE(blames(report, place, "factor of 1.001"), report);
}

TEST_CASE("a wrong second derivative behind a right first one") {
  const Planted sly{as_function([](V a) { return exp(a); }), [](G g) -> Vars {
                      return {apply(Planted{as_function([](V dy, V y) { return dy * y; }),
                                            [](G h) -> Vars {
                                              return {h.dy() * h.x(1), {}};
                                            }},
                                    g.dy(), g.y())};
                    }};
  const auto function = [&](V x) { return apply(sly, x); };
  CHECK(check_gradients(function, {randn({3}, 1)}));
  const GradientReport report = check_gradients(function, {randn({3}, 1)}, {.second_order = true});
  CHECK_MESSAGE(blames(report, "Planted", "gives zeros"), report);
}

TEST_CASE("a wrong rewrite") {
  const Rewrite careless{"careless", [](const Match& match) {
                           return match.op->name() == "negate" ? std::optional(match.inputs) : std::nullopt;
                         }};
  const GradientReport report =
      check_gradients([](V x) { return 1 / x; }, {rand_uniform({3}, 1, 2, 1)}, {.rewrites = {.rules = {careless}}});
  CHECK(report.verdict == Verdict::wrong_gradient);
  CHECK_MESSAGE(
      report.inputs.at(0).diagnosis == "right in the f64 replay, but in the real f32 program bprop has the wrong sign",
      report);
}

TEST_CASE("a rewrite that gives NaN is named") {
  const Rewrite reckless{"reckless", [](const Match& match) {
                           return match.op->name() == "abs" ? std::optional(Vars{exp(log(match.inputs[0]))})
                                                            : std::nullopt;
                         }};
  const GradientReport report =
      check_gradients([](V x) { return abs(x); }, {tensor({2}, {-1, 2})}, {.rewrites = {.rules = {reckless}}});
  CHECK_MESSAGE(blames(report, "abs(", "The rule 'reckless' changes the result"), report);
}

TEST_CASE("kernels that break their contract are reported by name") {
  const auto check = [](Fault forward, Fault backward) {
    return check_gradients([&](V x) { return tanh(apply(Faulty{forward, backward}, exp(x))); }, {randn({5}, 1)});
  };
  CHECK(check(Fault::none, Fault::none));
  const std::vector<std::pair<Fault, std::string>> faults{
      {Fault::overrun, "writes outside its output 0"},
      {Fault::underrun, "writes outside its output 0"},
      {Fault::changes_input, "changes its input"},
      {Fault::adds, "adds into its output 0"},
      {Fault::varies, "another result each time"},
      {Fault::skips_last, "never writes element [4] of its output 0"},
      {Fault::scratch_overrun, "outside its scratch memory"}};
  for (const auto& fault : faults) {
    const GradientReport forward = check(fault.first, Fault::none);
    const GradientReport backward = check(Fault::none, fault.first);
    CHECK(forward.verdict == Verdict::bad_kernel);
    CHECK_MESSAGE(blames(forward, "Faulty(", fault.second), forward);
    CHECK_MESSAGE(blames(backward, "Faulty::bprop(", fault.second), backward);
  }
}
