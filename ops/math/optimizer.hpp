// Each optimizer's arithmetic, written once for V: a vector of the CPU, or one number of a GPU's thread. `at` gives the
// step with the rate of the moment, and `apply` moves the weight w and its state a and b along the gradient g.
#pragma once

#include <cmath>
#include <cotan/config.hpp>
#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <optional>

namespace cotan::functors {

using std::fma, std::sqrt;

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

/// a is the velocity, which is not kept without momentum.
struct SgdStep {
  double momentum;
  bool nesterov;
  double decay;
  double rate = 0;

  COTAN_SHARED SgdStep at(double now, Index /*steps*/) const { return {momentum, nesterov, decay, now}; }

  template <class T, class V>
  COTAN_SHARED void apply(Splat<T, V> splat, V g, V& w, V& a, V& /*b*/) const {
    g = fma(splat(decay), finite_part(w), g);
    a = fma(splat(momentum), a, g);
    w = fma(splat(-rate), nesterov ? fma(splat(momentum), a, g) : a, w);
  }
};

/// a is the mean square, and b the velocity.
struct RmsPropStep {
  double alpha, epsilon, momentum, decay;
  double rate = 0;

  COTAN_SHARED RmsPropStep at(double now, Index /*steps*/) const { return {alpha, epsilon, momentum, decay, now}; }

  template <class T, class V>
  COTAN_SHARED void apply(Splat<T, V> splat, V g, V& w, V& a, V& b) const {
    g = fma(splat(decay), finite_part(w), g);
    a = fma(splat(1 - alpha) * g, g, splat(alpha) * a);
    b = fma(splat(momentum), b, g / (sqrt(a) + splat(epsilon)));
    w = fma(splat(-rate), b, w);
  }
};

/// a is the mean, and b the mean square. `decay` goes into the gradient, and `shrink` straight to the weight.
struct AdamStep {
  double beta1, beta2, epsilon, decay, shrink;
  double rate = 0;
  double correction = 1;

  COTAN_SHARED AdamStep at(double now, Index steps) const {
    const auto count = static_cast<double>(steps);
    return {beta1,
            beta2,
            epsilon,
            decay,
            now * shrink,
            now / (1 - std::pow(beta1, count)),
            1 / sqrt(1 - std::pow(beta2, count))};
  }

  template <class T, class V>
  COTAN_SHARED void apply(Splat<T, V> splat, V g, V& w, V& a, V& b) const {
    g = fma(splat(decay), finite_part(w), g);
    a = fma(splat(1 - beta1), g - a, a);
    b = fma(splat(1 - beta2) * g, g, splat(beta2) * b);
    w = fma(splat(-rate), a / fma(sqrt(b), splat(correction), splat(epsilon)), fma(splat(-shrink), finite_part(w), w));
  }
};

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

/// The message for value number `value` of those that a step checks, given whether that is finite by itself.
using ExplainCheck = std::function<std::string(Index value, bool finite)>;

}  // namespace cotan::functors
