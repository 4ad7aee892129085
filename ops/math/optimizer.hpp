// Each optimizer's arithmetic, written once for V: a vector of the CPU, one number of a GPU's thread, or a Var for an
// exporter. A rule's `at` gives the factors of step number `count`, and its `apply` moves the weight w and its state a
// and b along the gradient g. The built-in rules run as kernels: fused loops of Vars would need a copy to store their
// results, a step for each small tensor, and a dense gradient for an embedding.
#pragma once

#include <cmath>
#include <cotan/config.hpp>
#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <optional>
#include <variant>

namespace cotan::functors {

using std::fma, std::pow, std::sqrt;

/// `apply` gets one of these, to make a V of a number.
template <class T, class V>
struct Splat {
  COTAN_SHARED V operator()(double value) const { return V(static_cast<T>(value)); }
};

/// What decay acts on. An infinite weight, such as a logit that is masked out, stays as it is.
template <class V>
COTAN_SHARED V finite_part(V w) {
  return select(w - w == V(0), w, V(0));  // NOLINT(misc-redundant-expression): it is NaN for infinity
}

/// What all elements of a parameter share in one step. N is double, or a Var of f64.
template <class N>
struct Factors {
  N rate;
  /// This multiple of the weight is added to the gradient.
  double decay;
  /// For Adam: the multiple of the weight that is taken from it, and the bias correction of the root mean square.
  N shrink{}, correction{};
};

/// a is the velocity, which is not kept without momentum.
struct SgdRule {
  double momentum;
  bool nesterov;

  template <class N>
  COTAN_SHARED static Factors<N> at(N rate, const N& /*count*/, double decay) {
    return {rate, decay};
  }

  template <class V>
  COTAN_SHARED void apply(auto splat, const auto& now, V g, V& w, V& a, V& /*b*/) const {
    g = fma(splat(now.decay), finite_part(w), g);
    a = fma(splat(momentum), a, g);
    w = fma(splat(-now.rate), nesterov ? fma(splat(momentum), a, g) : a, w);
  }
};

/// a is the mean square, and b the velocity.
struct RmsPropRule {
  double alpha, momentum, epsilon;

  template <class N>
  COTAN_SHARED static Factors<N> at(N rate, const N& /*count*/, double decay) {
    return {rate, decay};
  }

  template <class V>
  COTAN_SHARED void apply(auto splat, const auto& now, V g, V& w, V& a, V& b) const {
    g = fma(splat(now.decay), finite_part(w), g);
    a = fma(splat(1 - alpha) * g, g, splat(alpha) * a);
    b = fma(splat(momentum), b, g / (sqrt(a) + splat(epsilon)));
    w = fma(splat(-now.rate), b, w);
  }
};

/// a is the mean, and b the mean square. AdamW's weight decay is `decoupled` from the gradient.
struct AdamRule {
  double beta1, beta2, epsilon;
  bool decoupled;

  template <class N>
  COTAN_SHARED Factors<N> at(N rate, const N& count, double decay) const {
    return {.rate = rate / (1 - pow(beta1, count)),
            .decay = decoupled ? 0 : decay,
            .shrink = decoupled && decay != 0 ? rate * decay : N(),
            .correction = pow(1 - pow(beta2, count), -0.5)};
  }

  template <class V>
  COTAN_SHARED void apply(auto splat, const auto& now, V g, V& w, V& a, V& b) const {
    g = fma(splat(now.decay), finite_part(w), g);
    a = fma(splat(1 - beta1), g - a, a);
    b = fma(splat(1 - beta2) * g, g, splat(beta2) * b);
    w = fma(splat(now.shrink), -finite_part(w), w);
    w = fma(splat(-now.rate), a / fma(sqrt(b), splat(now.correction), splat(epsilon)), w);
  }
};

using BuiltInRule = std::variant<SgdRule, RmsPropRule, AdamRule>;

/// A gradient, its weights, and their state. What is null reads as zero.
template <class T>
struct Trained {
  const T* g;
  T* w;
  T* a;
  T* b;
};

/// Where one parameter's operands are among those of the step that updates all parameters.
struct UpdateOperands {
  int rate;
  int gradient;
  /// If the gradient is only some rows of a table, the input that says which. See `sum_rows`.
  std::optional<int> rows;
  /// The weights, and after them so many tensors of state.
  int weights;
  int state_tensors;
  std::optional<int> step_count;
  double decay;

  template <class T>
  Trained<T> tensors(const Call& call) const {
    const auto state = [&](int i) { return i < state_tensors ? call.out<T>(weights + 1 + i) : nullptr; };
    return {call.in<T>(gradient), call.out<T>(weights), state(0), state(1)};
  }
};

/// Whether a weight stays as it is where its gradient is zero.
inline bool is_plain_sgd(const BuiltInRule& rule, double decay) {
  const auto* sgd = std::get_if<SgdRule>(&rule);
  return sgd != nullptr && sgd->momentum == 0 && decay == 0;
}

/// The message for value number `value` of those that a step checks, given whether that is finite by itself.
using ExplainCheck = std::function<std::string(Index value, bool finite)>;

}  // namespace cotan::functors
