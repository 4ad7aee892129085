// What the checker must pass, and what it must tell apart from a wrong gradient.
#include "support.hpp"

namespace {

using V = const Var&;

struct FloatSine {
  float factor = 1;

  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(Forward<float> call) { std::ranges::transform(call.x(), call.y().begin(), ::sinf); }
  void bprop(Backward<float> call) const {
    std::ranges::transform(call.x(), call.dy(), call.dx().begin(),
                           [&](float x, float dy) { return factor * dy * ::cosf(x); });
  }
};

bool mentions(const GradientReport& report, const std::string& text) {
  return message(report).find(text) != std::string::npos;
}

}  // namespace

TEST_CASE("kinks are reported, and are no failure") {
  const auto rectify = [](V x) { return relu(x); };
  const GradientReport report = check_gradients(rectify, {tensor({4}, {-1, 0, 1e-9, 2})});
  CHECK_MESSAGE(report, report);
  CHECK(report.inputs.at(0).entries == 2);
  CHECK_MESSAGE(mentions(report, "2 at a kink: [1] [2]"), report);

  CHECK(check_gradients(rectify, {zeros({4})}).verdict == Verdict::nothing_checked);
  CHECK(check_gradients(rectify, {zeros({400})}).verdict == Verdict::nothing_checked);
  CHECK(check_gradients([](V x) { return maximum(x, -x); }, {zeros({4})}).verdict == Verdict::nothing_checked);
}

TEST_CASE("checking nothing is not a pass") {
  const Tensor x = randn({3}, 1);
  CHECK(check_gradients([](V v) { return cast(v, DType::f32); }, {Tensor({2}, {1, 2})}).verdict ==
        Verdict::nothing_checked);
  CHECK(check_gradients([](V v) { return v > 0; }, {x}).verdict == Verdict::nothing_checked);
  CHECK(check_gradients([](V v) { return cast(v > 0, DType::f32); }, {x}).verdict == Verdict::nothing_checked);
  CHECK(check_gradients([](V v) { return stop_gradient(v); }, {x}).verdict == Verdict::nothing_checked);
  CHECK(check_gradients([](V v) { return exp(v); }, {zeros({0})}).verdict == Verdict::nothing_checked);
}

TEST_CASE("the step follows the scale of the input") {
  const GradientReport report = check_gradients([](V x) { return x * x; }, {full({}, 100)});
  CHECK_MESSAGE(report, report);
  const GradientEntry& entry = report.inputs.at(0).worst;
  CHECK(entry.expected == doctest::Approx(entry.bprop).epsilon(1e-8));
  CHECK(run([](V x) { return x * x; }, {full({}, 100)}, {}, ones({})).gradients[0].item() == 200);

  for (const double scale : {1e-12, 1e-4, 1e4, 1e12}) {
    const GradientReport scaled = check_gradients([](V x) { return log(x); }, {rand_uniform({5}, scale, 2 * scale, 1)});
    CHECK_MESSAGE(scaled, scaled);
  }
  for (const GradientReport& hard : {check_gradients([](V x) { return x * x * x; }, {zeros({2})}),
                                     check_gradients([](V x) { return tanh(x); }, {tensor({2}, {8, -7})}),
                                     check_gradients(BatchNorm(), {tensor({4, 1}, {10000, 10001, 10002, 10003})}),
                                     check_gradients(BatchNorm(), {randn({2, 3}, 1)}),
                                     check_gradients(Sequential{Linear(3), BatchNorm()}, {randn({5, 2}, 1)})}) {
    CHECK_MESSAGE(hard, hard);
  }
}

TEST_CASE("non-finite values and too little precision are not wrong gradients") {
  const GradientReport outside = check_gradients([](V x) { return exp(log(x)); }, {full({}, -1)});
  CHECK(outside.verdict == Verdict::not_finite);
  CHECK(mentions(outside, "the forward value is not finite"));
  CHECK_MESSAGE(mentions(outside, "log(f32[]): its output is not finite"), outside);
  CHECK(check_gradients([](V x) { return sqrt(x); }, {zeros({})}).verdict == Verdict::not_finite);
  CHECK(check_gradients([](V x) { return x + 1e17; }, {randn({3}, 1, DType::f64)}).verdict ==
        Verdict::too_little_precision);
  CHECK(check_gradients([](V x) { return sigmoid(1e9 * x); }, {zeros({}, DType::f64)}).verdict < Verdict::not_finite);
}

TEST_CASE("stop_gradient values are held, listed and can be released") {
  const auto function = [](V x) { return x * stop_gradient(x); };
  const GradientReport held = check_gradients(function, {full({}, 3)});
  CHECK(held);
  CHECK_MESSAGE(mentions(held, message("held: gradient_check_test.cpp:", __LINE__ - 3, ": stop_gradient")), held);
  const GradientReport released = check_gradients(function, {full({}, 3)}, {.hold = false});
  CHECK(released.verdict == Verdict::wrong_gradient);
  CHECK_MESSAGE(mentions(released, "its value was not held"), released);
}

TEST_CASE("an op that exists only for float is checked with an f32 step") {
  for (std::uint64_t seed = 0; seed < seed_count(10); ++seed) {
    const auto check = [&](float factor) {
      return check_gradients([&](V x) { return tanh(apply(FloatSine{factor}, x)); }, {randn({20}, seed)},
                             {.seed = seed});
    };
    const GradientReport right = check(1);
    CHECK_MESSAGE(right, right);
    CHECK(mentions(right, "FloatSine(f32[20]) has no f64 kernel, so the check used an f32 step"));
    CHECK(check(1.02F).verdict == Verdict::wrong_gradient);
  }
}

TEST_CASE("draws and running state are held, and the model is left as it was found") {
  const Sequential net{Linear(6), BatchNorm({.variant = Renorm{100, 100}}), Dropout(0.5), Linear(2)};
  const Tensor x = randn({5, 3}, 1);
  const GradientReport fresh = check_gradients(net, {x}, {.second_order = true});
  CHECK_MESSAGE(fresh, fresh);
  CHECK(mentions(fresh, "state '2.random'"));
  CHECK(!mentions(fresh, ".hpp"));  // only the user's lines
  CHECK(mentions(fresh, "state '1.running_mean'"));
  CHECK(mentions(fresh, "3.weight f32[2,6]"));
  CHECK_FAILS("has no shape yet", net.parameters());

  run_layer(net, {x});
  const std::vector<Tensor> before = values_of(net);
  const Tensor draws = net.parameter("2.random").value();
  CHECK(check_gradients(net, {x}));
  CHECK(check_gradients(net, {x}, {.phase = Phase::inference}));
  CHECK(values_of(net) == before);
  CHECK(net.parameter("2.random").value() == draws);
}

TEST_CASE("the whole convolutional network") {
  for (std::uint64_t seed = 0; seed < seed_count(1); ++seed) {
    const Layer net = make_cnn();
    const GradientReport report =
        check_gradients([&](V x, V labels) { return softmax_cross_entropy(net(x), labels); },
                        {randn({4, 1, 28, 28}, seed), rand_integers({4}, 10, seed)}, {.seed = seed});
    CHECK_MESSAGE(report, "seed ", seed, ": ", report);
    CHECK(report.inputs.size() == 12);
    CHECK(report.inputs.at(0).directions == 3);
  }
}

TEST_CASE("a function that cannot be checked is an error") {
  CHECK_FAILS("does not take 2 inputs", check_gradients([](V x) { return x; }, {ones({}), ones({})}));
  CHECK_FAILS("input 'extra' has no value",
              check_gradients([](V x) { return x * x.graph().input("extra", {}); }, {ones({})}));
}
