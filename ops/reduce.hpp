// Reductions over any set of axes. Negative axes count from the end, and without a list all axes are reduced. An
// empty list reduces none. Sums are accumulated in f64, so a long one loses nothing. `sum`, `max`, `min`,
// `argmax` and `argmin` take i64 too, and are exact on it.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// A list of axes, or one alone.
struct ReducedAxes : Axes {
  ReducedAxes() = default;
  ReducedAxes(const Axes& axes) : Axes(axes) {}
  ReducedAxes(std::initializer_list<Index> axes) : Axes(axes) {}
  template <std::integral Axis>
    requires(!std::same_as<Axis, bool>)
  ReducedAxes(Axis axis) : Axes{static_cast<Index>(axis)} {}
};

struct ReduceOptions {
  /// Whether the reduced axes stay, with size 1, so that the result broadcasts against the input.
  bool keep_axes = false;
};

Var sum(const Operand& x);
Var sum(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});

/// The mean of no elements is NaN.
Var mean(const Operand& x);
Var mean(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});

/// Equal maxima share the gradient equally. As in NumPy, max(x, 0) is along axis 0: the larger of two is `maximum`.
Var max(const Operand& x);
Var max(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});

Var min(const Operand& x);
Var min(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});

/// As i64, the position of the first extreme, or of the first NaN. Over several axes it is counted in row-major order.
Var argmax(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});
Var argmin(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});

/// log(sum(exp(x))), without overflow. An element of -infinity has the gradient 0, even where all are.
Var logsumexp(const Operand& x);
Var logsumexp(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});

struct VarianceOptions {
  bool keep_axes = false;
  /// Whether the sum of squares is divided by one less than the count.
  bool unbiased = false;
};

/// It stays exact for data far from zero.
Var variance(const Operand& x);
Var variance(const Operand& x, const ReducedAxes& axes, const VarianceOptions& options = {});

/// Its root. Where that is 0 so is the gradient, which `sqrt(variance(x))` would make NaN.
Var standard_deviation(const Operand& x);
Var standard_deviation(const Operand& x, const ReducedAxes& axes, const VarianceOptions& options = {});

/// The Euclidean length, likewise with a gradient of 0 at 0. The squares neither overflow nor vanish.
Var vector_norm(const Operand& x);
Var vector_norm(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options = {});

struct CumsumOptions {
  /// From the end of the axis to its start.
  bool reverse = false;
};

/// The running sums along an axis, each with its own element. It takes i64 too.
Var cumsum(const Operand& x, Index axis, const CumsumOptions& options = {});

struct TopKOptions {
  Index axis = -1;
  /// Or else the smallest.
  bool largest = true;
};

struct TopElements {
  Var values;
  Var indices;  ///< i64
};

/// The k largest floats or i64 along an axis, from the largest down. As for `argmax`, NaN comes first, and of equal
/// elements the earlier.
TopElements top_k(const Operand& x, Index k, const TopKOptions& options = {});

}  // namespace cotan
