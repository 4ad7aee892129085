#include <cfenv>

#include "cases.hpp"

namespace {

bool passes_f32s_range(const OpCase& op, std::vector<Tensor> inputs) {
  for (Tensor& input : inputs) input = is_floating(input.dtype()) ? input.to(DType::f64) : input;
  return std::ranges::any_of(run_function(op.function, inputs).y.to_vector(),
                             [](double y) { return std::abs(y) > 1e34; });
}

}  // namespace

TEST_CASE("each op gives PyTorch's values, and the same gradients, on every device and in every form") {
  for (const OpCase& op : op_cases()) {
    INFO(op.name);
    Results expected = run_function(op.function, op.inputs, lowered());
    CHECK(near(expected.y, op.output, 1e-12));
    expected.y = op.output;
    for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-12), std::pair(DType::f32, 1e-5)}) {
      const std::vector<Tensor> inputs = op.inputs_as(dtype);
      for (const Device& device : all_devices()) {
        INFO(dtype, " on ", describe(device));
        const Results found = run_function(op.function, inputs, {.device = device});
        CHECK(found.y.dtype() == dtype);
        CHECK(near(found, expected, tolerance));
      }
      CHECK(near(run_function(op.function, inputs, lowered()), expected, tolerance));
      CHECK(near(run_function(op.function, inputs, {.rewrites = {.built_in = false}, .reuse_buffers = false}), expected,
                 tolerance));
    }
  }
}

#ifdef __GLIBC__
TEST_CASE("no op and no optimizer traps, in a program that has turned floating-point traps on") {
  if (testing_gpu()) return;
  constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;
  const std::vector<OpCase>& cases = op_cases();
  if (feenableexcept(traps) < 0) return;  // most Arm processors have none
  for (const Device& device : all_devices()) {
    for (const OpCase& op : cases) {
      const Tensor y = run_function(op.function, op.inputs_as(DType::f32), {.device = device}).y;
      fedisableexcept(traps);  // for the comparison, which meets infinities
      CHECK_MESSAGE(near(y, op.output, 1e-5), op.name);
      std::feclearexcept(traps);
      feenableexcept(traps);
    }
    CHECK(run([](const Var& x) { return x / x; }, {ones({3})}, {.device = device}).y == ones({3}));
    CHECK(run([](const Var& x) { return clip(x, 0, 1e300) / 1e40 * 1e10; }, {zeros({3})}).y == zeros({3}));
    Trainer trainer(Sequential{Linear(3), BatchNorm(), Linear(1)}, SquaredError(), Adam(), {.device = device});
    trainer.step({randn({9, 2}, 1), randn({9, 1}, 2)});
  }
  CHECK(fedisableexcept(traps) == traps);
}
#endif

TEST_CASE("each op takes f16 and bf16 data") {
  for (const OpCase& op : op_cases()) {
    const Results expected = run_function(op.function, op.inputs);
    for (const auto& [dtype, rounding] : {std::pair(DType::f16, 0x1p-11), std::pair(DType::bf16, 0x1p-8)}) {
      INFO(op.name, " in ", dtype);
      const Results found = run_function(op.function, op.inputs_as(dtype));
      CHECK(found.y.dtype() == dtype);
      CHECK(near(found, expected, 8 * rounding));
    }
  }
}

TEST_CASE("no op raises a false alarm in the gradient checker, in either mode or in the second order") {
  for (const OpCase& op : op_cases()) {
    for (std::uint64_t seed = 0; seed < seed_count(4); ++seed) {
      for (const DType dtype : {DType::f32, DType::f64}) {
        const GradientReport report = check_gradients(
            op.function, op.redrawn(seed, dtype),
            {.seed = seed, .second_order = true, .device = all_devices().back(), .forward_mode = seed % 4 == 0});
        CHECK_MESSAGE(report, op.name, ", seed ", seed, ": ", report);
      }
    }
  }
}

TEST_CASE("nor on tiny or large inputs") {
  if (testing_gpu()) return;
  for (const OpCase& op : op_cases()) {
    for (std::uint64_t seed = 0; seed < seed_count(2); ++seed) {
      for (const auto& [dtype, scale] :
           {std::pair(DType::f32, 1e-6), {DType::f64, 1e-6}, {DType::f32, 30}, {DType::f64, 30}}) {
        std::vector<Tensor> inputs = op.redrawn(seed, dtype);
        for (Tensor& input : inputs) {
          if (is_floating(input.dtype()))
            input = generate(input.type(), [&, factor = scale](Index i) { return factor * input.at(i); });
        }
        const GradientReport report = check_gradients(op.function, inputs, {.seed = seed, .second_order = true});
        // The other verdicts are true: f32 overflows, or erf is flat to the last bit at every entry.
        const bool overflows =
            report.verdict == Verdict::not_finite && dtype == DType::f32 && passes_f32s_range(op, inputs);
        const bool saturated = report.verdict == Verdict::too_little_precision && op.name == "erf" &&
                               std::ranges::all_of(inputs[0].to_vector(), [](double x) { return std::abs(x) > 4; });
        CHECK_MESSAGE((report || overflows || saturated), op.name, " times ", scale, ", seed ", seed, ": ", report);
      }
    }
  }
}
