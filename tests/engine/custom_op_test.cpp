#include <cotan/xtensor.hpp>

#include "support.hpp"

namespace {

using V = const Var&;

/// From a radius and an angle to x and y, on xtensor views.
struct Polar {
  static Types setup(const Types& inputs) {
    require(inputs[0] == inputs[1], "the radius and the angle differ in type");
    return inputs;
  }

  template <class T>
  void fprop(Forward<T> call) const {
    assign(call.y(0), as_array(call.x(0)) * xt::cos(as_array(call.x(1))));
    as_array(call.y(1)) = as_array(call.x(0)) * xt::sin(as_array(call.x(1)));
  }

  template <class T>
  void bprop(Backward<T> call) const {
    const auto angle = as_array(call.x(1));
    assign(call.dx(0), as_array(call.dy(0)) * xt::cos(angle) + as_array(call.dy(1)) * xt::sin(angle));
    assign(call.dx(1), as_array(call.dy(1)) * as_array(call.y(0)) - as_array(call.dy(0)) * as_array(call.y(1)));
  }
};

/// Picks elements by i64 indices, on spans and by way of scratch memory.
struct Pick {
  static std::string name() { return "pick"; }
  static Types setup(const Types& inputs) { return {{inputs[0].dtype, inputs[1].shape}}; }
  static Index scratch_size(const Types& inputs) { return inputs[0].size(); }

  static void fprop(Forward<double> call) {
    std::ranges::copy(call.x(), call.scratch().begin());
    std::ranges::transform(call.input<Index>(1), call.y().begin(), [&](Index i) { return call.scratch()[i]; });
  }

  static void bprop(Backward<double> call) {
    std::ranges::fill(call.dx(), 0);
    for (std::size_t i = 0; i < call.dy().size(); ++i) call.dx()[call.input<Index>(1)[i]] += call.dy()[i];
  }
};

/// Adds each element's row-major position, which shows the layout that the kernel sees.
struct AddPosition {
  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(Forward<float> call) {
    for (std::size_t i = 0; i < call.y().size(); ++i) call.y()[i] = call.x()[i] + static_cast<float>(i);
  }
  static Vars bprop(const Adjoint& g) { return {g.dy()}; }
};

}  // namespace

TEST_CASE("several inputs and outputs") {
  const std::vector<Tensor> inputs{randn({2, 3}, 1), randn({2, 3}, 2)};
  const GradientReport both = check_gradients([](const Vars& in) { return apply_all(Polar{}, in); }, inputs);
  CHECK_MESSAGE(both, both);
  const auto second_only = [](V radius, V angle) { return apply_all(Polar{}, {radius, angle})[1]; };
  CHECK(near(run(second_only, {full({}, 2), full({}, 1)}, {}, ones({})).gradients[1], {2 * std::cos(1)}));
  CHECK_FAILS("Polar(f32[2,3], f32[]): the radius and the angle differ", run(second_only, {inputs[0], ones({})}));
  CHECK_FAILS("use apply_all", run([](V a, V b) { return apply(Polar{}, a, b); }, inputs));
}

TEST_CASE("integer inputs, scratch memory and a single dtype") {
  const auto pick = [](V x, V indices) { return apply(Pick{}, x, indices); };
  const Tensor indices({3}, {2, 0, 2});
  const Results results = run(pick, {tensor({3}, {5, 6, 7}, DType::f64), indices}, {}, ones({3}));
  CHECK(near(results.y, {7, 5, 7}));
  CHECK(near(results.gradients[0], {1, 0, 2}));
  CHECK(check_gradients(pick, {randn({3}, 1, DType::f64), indices}));
  CHECK_FAILS("pick(f32[3], i64[3]): has no kernel for these dtypes", run(pick, {zeros({3}), indices}));
}

TEST_CASE("a custom kernel sees row-major data between ops that run channels-last, and f32 for f16") {
  const auto between_pools = [](V x) { return max_pool(apply(AddPosition{}, max_pool(x, 1)), 1); };
  for (const DType dtype : {DType::f32, DType::f16}) {
    CHECK(run(between_pools, {zeros({1, 2, 2, 2}, dtype)}).y == tensor({1, 2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7}, dtype));
  }
}

TEST_CASE("assign broadcasts, and refuses what does not fit") {
  Tensor target = zeros({2, 3});
  const Tensor row = tensor({3}, {1, 2, 3});
  const Tensor other = zeros({6});
  assign(target.view<float>(), as_array(row.view<float>()) * 2);
  CHECK(near(target, {2, 4, 6, 2, 4, 6}));
  CHECK_FAILS("shape [6] to [2,3]", assign(target.view<float>(), as_array(other.view<float>())));
}

TEST_CASE("tensors from and to xtensor arrays keep their logical values") {
  const xt::xarray<double> array{{1, 2, 3}, {4, 5, 6}};
  CHECK(to_tensor(xt::transpose(array)) == tensor({3, 2}, {1, 4, 2, 5, 3, 6}, DType::f64));
  CHECK(to_tensor(xt::broadcast(xt::xarray<int>{7, 8}, {2, 2})) == Tensor({2, 2}, {7, 8, 7, 8}));
  CHECK((to_array<double>(tensor({2, 3}, {1, 2, 3, 4, 5, 6})) == array));
}

// Else `a > 0 && b > 0` would compile, and always be true.
static_assert(!std::is_constructible_v<bool, Var>);

TEST_CASE("scratch memory has just the size that was asked for, and a missing input is an error") {
  struct Counts {
    static Types setup(const Types& inputs) { return inputs; }
    static Index scratch_size(const Types&) { return 3; }
    static void fprop(Forward<float> call) { call.y()[0] = static_cast<float>(call.scratch().size()); }
    static Vars bprop(const Adjoint& adjoint) { return {adjoint.x(1)}; }
  };
  const Var x = Graph().constant(zeros({}));
  CHECK(evaluate(apply(Counts(), x)).item() == 3);
  CHECK_FAILS("bprop asks for input 1", gradient(apply(Counts(), x), x));
}

TEST_CASE("a member that would be misread is an error that names it") {
  struct NoKernel {
    Types outputs;
    Types setup(const Types&) const { return outputs; }
    static Kernel prepare(Preparation&) { return {}; }
  };
  const Var x = Graph().constant(ones({4}));
  for (const Types& outputs : {Types{{DType::f32, {9}}}, Types{{DType::f64, {4}}}, Types{x.type(), x.type()}})
    CHECK_FAILS("NoKernel(f32[4]): its member prepare returned no kernel",
                evaluate(apply_all(NoKernel{outputs}, x)[0]));
  CHECK(evaluate(apply(NoKernel{{{DType::f32, {2, 2}}}}, x)) == ones({2, 2}));

  // NOLINTBEGIN(readability-make-member-function-const)
  struct Plain {
    static Types setup(const Types& inputs) { return inputs; }
    static Vars lower(const Vars& inputs) { return inputs; }
  };
  struct Scratchy : Plain {
    Index scratch_size(const Types&) { return 4; }
  };
  struct Choosy : Plain {
    bool has_kernel(const Types&) { return false; }
  };
  struct Reversing : Plain {
    Vars bprop(const Adjoint& g) { return {-g.dy()}; }
  };
  // NOLINTEND(readability-make-member-function-const)
  CHECK_FAILS("Scratchy(f32[4]): its member must be declared as: Index scratch_size(const Types&) const",
              apply(Scratchy{}, x));
  CHECK_FAILS("has_kernel(const Types&) const", apply(Choosy{}, x));
  CHECK_FAILS("Reversing(f32[4]): has no derivative: it needs a const bprop", gradient(apply(Reversing{}, x), x));
}
