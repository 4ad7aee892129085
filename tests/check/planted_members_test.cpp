// Mistakes in the members that restate an op. The checker must catch each, or say that it could not look.
#include "support.hpp"

namespace {

using Batched = std::function<std::optional<Vars>(const Stacks&)>;

/// y[..., j] = w[..., j] * (x[..., 0] + ... + x[..., j]), for the members of a derived struct to restate.
struct WeightedSums {
  static Types setup(const Types& inputs) {
    require(inputs[0] == inputs[1], "the types differ");
    return {inputs[0]};
  }
  template <class T>
  static void fprop(Forward<T> call) {
    T total = 0;
    for (Index i = 0; i < std::ssize(call.x()); ++i) {
      total = call.x()[i] + (i % call.x().shape.back() == 0 ? 0 : total);
      call.y()[i] = call.x(1)[i] * total;
    }
  }
  static Vars bprop(const Adjoint& g) {
    return {cumsum(g.dy() * g.x(1), -1, {.reverse = true}), g.dy() * cumsum(g.x(), -1)};
  }
};

struct WithBatched : WeightedSums {
  Batched rule;
  std::optional<Vars> batched(const Stacks& stacks) const { return rule(stacks); }
};

struct WithLower : WeightedSums {
  Function rule;
  Vars lower(const Vars& inputs) const { return rule(inputs); }
};

struct WithPermuted : WeightedSums {
  WithPermuted permuted(const Axes&) const { return *this; }
};

struct WithC : WeightedSums {
  static std::string c_code(const Types&) { return "y0[0] = 0;"; }
};

/// Holds another op where the function does not show it: in its lowering, or in its gradient.
struct HidesInLower {
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Vars lower(const Vars& inputs) { return {apply(WithPermuted{}, inputs)}; }
};

struct HidesInBprop : WeightedSums {
  static Vars bprop(const Adjoint& g) { return {WeightedSums::bprop(g)[0], apply(WithPermuted{}, g.x(), g.dy())}; }
};

/// Reverses f64 elements by `prepare`.
struct Mirror {
  int in_place;
  double in_lower;

  static Types setup(const Types& inputs) { return inputs; }
  static bool has_kernel(const Types& inputs) { return inputs[0].dtype == DType::f64; }
  Kernel prepare(Preparation& node) const {
    node.in_place = in_place;
    return [size = node.inputs[0].size()](const Call& call) {
      for (Index i = 0; i < size; ++i) call.out<double>()[i] = call.in<double>(0)[size - 1 - i];
    };
  }
  Vars lower(const Vars& inputs) const { return {in_lower * slice(inputs[0], 0, {.start = -1, .step = -1})}; }
  Vars bprop(const Adjoint& g) const { return {apply(*this, g.dy())}; }
};

template <class Definition>
GradientReport check_sums(const Definition& op, const Shape& shape = {4}, DType dtype = DType::f32,
                          std::uint64_t seed = 0) {
  return check_gradients([&](const Vars& in) { return tanh(apply(op, in) / 4); },
                         {randn(shape, 2 * seed, dtype), randn(shape, 2 * seed + 1, dtype)}, {.seed = seed});
}

Outcome faults(const GradientReport& report, const std::string& op, const std::string& what) {
  const bool found = report.verdict == Verdict::bad_kernel && report.culprits.size() == 1 &&
                     report.culprits[0].find(op) != std::string::npos &&
                     report.culprits[0].find(what) != std::string::npos;
  return {found ? "" : message(report)};
}

/// Whether it passed with this note alone, or with none.
Outcome passes(const GradientReport& report, const std::string& note = "") {
  const auto says = [&](const std::string& one) { return !note.empty() && one.find(note) != std::string::npos; };
  const bool found = report && report.notes.empty() == note.empty() && std::ranges::all_of(report.notes, says);
  return {found ? "" : message(report)};
}

}  // namespace

TEST_CASE("batched is held to a loop over the samples") {
  using S = const Stacks&;
  const std::vector<std::pair<std::string, Batched>> wrong{
      {"Output 0", [](S s) { return Vars{s.x(1) * cumsum(s.x(), 0)}; }},
      {"Output 0", [](S s) { return Vars{s.x(1) * reshape(cumsum(reshape(s.x(), {-1}), 0), s.x().shape())}; }},
      {"Output 0", [](S s) { return Vars{select(s.x(1), 0, 0) * cumsum(s.x(), -1)}; }},
      {"Output 0", [](S s) { return Vars{1.001 * s.x(1) * cumsum(s.x(), -1)}; }},
      {"only input 1 varies", [](S s) { return Vars{s.x(1) * cumsum(s.x(), s.varies(0) ? 1 : 0)}; }},
      {"over 4 samples", [](S s) { return Vars{transpose(s.x(1)) * cumsum(s.x(), -1)}; }},
      {"Gradient 1", [](S s) { return Vars{stop_gradient(s.x(1)) * cumsum(s.x(), -1)}; }},
      {"makes vmap fail", [](S s) { return Vars{sum(s.x())}; }}};
  for (std::uint64_t seed = 0; seed < seed_count(2); ++seed) {
    for (const auto& [what, rule] : wrong)
      CHECK(faults(check_sums(WithBatched{{}, rule}, {4}, DType::f32, seed), "WithBatched", what));
    const WithBatched right{{}, [](S s) { return Vars{s.given(1) * cumsum(s.given(0), -1)}; }};
    for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16}) {
      const GradientReport report = check_sums(right, {2, 4}, dtype, seed);
      CHECK_MESSAGE(report, report);
    }
  }
  const WithBatched first_only{{}, [](S s) { return Vars{select(s.x(1), 0, 0) * cumsum(s.x(), -1)}; }};
  const auto with_constant = [&](const Var& x) { return apply(first_only, x, full_like(x, 2)); };
  CHECK(faults(check_gradients(with_constant, {randn({4}, 1)}), "WithBatched", "Output 0"));
  const auto shared_weights = [](S s) {
    require(!s.varies(1), "the weights must be shared");
    return Vars{s.given(1) * cumsum(s.x(), -1)};
  };
  CHECK(passes(check_sums(WithBatched{{}, shared_weights}), "the weights must be shared"));
  CHECK(passes(check_sums(WithBatched{{}, [](S) { return std::nullopt; }})));
}

TEST_CASE("a lowering that only an export would run is held to the kernel") {
  const auto times = [](double factor) {
    return WithLower{{}, [=](const Vars& in) { return Vars{factor * in[1] * cumsum(in[0], -1)}; }};
  };
  CHECK(passes(check_sums(times(1))));
  CHECK(faults(check_sums(times(1.005)), "WithLower(", "its lower"));
  CHECK(faults(check_sums(WithLower{{}, [](const Vars& in) { return Vars{sum(in[0])}; }}), "WithLower(", "f32[]"));
}

TEST_CASE("an op with a member prepare is held to its lowering, and to in_place") {
  const auto check = [](const Mirror& op) {
    return check_gradients([&](const Var& x) { return apply(op, x); }, {randn({4}, 1, DType::f64)});
  };
  CHECK(passes(check({0, 1})));
  CHECK(faults(check({0, 2}), "Mirror(", "its lower"));
  CHECK(faults(check({1, 1}), "Mirror(", "in_place"));
}

TEST_CASE("permuted is checked though no layout changes, wherever the op is") {
  CHECK(faults(check_sums(WithPermuted{}, {2, 3, 4}), "WithPermuted(", "its permuted"));
  CHECK(faults(check_sums(HidesInLower{}, {2, 3, 4}), "WithPermuted(", "its permuted"));
  CHECK(faults(check_sums(HidesInBprop{}, {2, 3, 4}), "gradient of HidesInBprop: WithPermuted(", "its permuted"));
}

TEST_CASE("the report says which members were not checked, and how to") {
  CHECK(passes(check_sums(WeightedSums{})));
  CHECK(passes(check_sums(WithC{}), "WithC: its c_code was not checked: compile what export_c prints"));
  CHECK(passes(check_sums(WithPermuted{}), "its permuted was not checked"));
  CHECK(passes(check_sums(WeightedSums{}, {4}, DType::f64), "its f32 kernel was not checked: check again with f32"));
  const std::vector<Tensor> inputs{randn({4}, 1), randn({4}, 2)};
  CHECK(passes(check_gradients([](const Vars& in) { return apply(WithC{}, in); }, inputs, {.second_order = true}),
               "c_code"));
}
