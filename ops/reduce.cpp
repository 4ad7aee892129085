#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {
namespace {

using detail_::Max;
using detail_::root_flat_at_zero;
using detail_::Sum;

Shape kept_shape(const char* name, const Var& x, const Axes& axes) {
  return detail_::checked(name, {x}, [&] {
    require_floating({x.type()});
    return reduced_shape(x.shape(), axes);
  });
}

template <class Reduction>
Var reduce(const char* name, const Var& x, const Axes& axes, const ReduceOptions& options) {
  const Var result = apply(Reduction{kept_shape(name, x, axes)}, x);
  return reshape(result, reduced_shape(x.shape(), axes, options.keep_axes));
}

Var roughly(const Var& x) { return cast(x, DType::f64); }
Var truncated(const Var& x) { return cast(x, DType::i64); }

// The kernels gather in f64, which holds 53 bits. Digits of 21 bits have exact sums in it.
Var sum_of_integers(const Var& x, const Axes& axes, const ReduceOptions& options) {
  Var rest = x;
  Var total = x.graph().constant(0, DType::i64);
  for (const Index unit : {Index{1} << 42, Index{1} << 21, Index{1}}) {
    const Var digit = rest / unit;
    total += truncated(sum(roughly(digit), axes, options)) * unit;
    rest -= digit * unit;
  }
  return total;
}

// Those that round to the largest f64 are so close to it that their distances are exact.
Var max_of_integers(const Var& x, const Axes& axes, const ReduceOptions& options) {
  const Var rough = max(roughly(x), axes, {.keep_axes = true});
  const Var excess = where(equal(roughly(x), rough), roughly(x - truncated(rough)), -0x1p62);
  return reshape(truncated(rough) + truncated(max(excess, axes, {.keep_axes = true})),
                 reduced_shape(x.shape(), axes, options.keep_axes));
}

Var largest_along(const char* name, const Var& x, const Axes& axes, const ReduceOptions& options) {
  return x.dtype() == DType::i64 ? max_of_integers(x, axes, options) : reduce<Max>(name, x, axes, options);
}

/// In f64.
Var wide_variance(const char* name, const Var& x, const Axes& axes, const VarianceOptions& options) {
  const Shape kept = kept_shape(name, x, axes);
  const double count = detail_::count_per_channel(x, kept);
  const double divisor = options.unbiased ? count - 1 : count;
  const Var result = detail_::moments(x, kept).variance * (divisor > 0 ? count / divisor : std::nan(""));
  return reshape(result, reduced_shape(x.shape(), axes, options.keep_axes));
}

}  // namespace

// The smallest i64 has no negative.
Var detail_::in_reverse_order(const Var& x) { return x.dtype() == DType::i64 ? -1 - x : -x; }

Var detail_::product_along(Var x, Index axis) {
  while (x.size(axis) > 1) {
    const Index half = x.size(axis) / 2;
    const Var pairs = slice(x, axis, {0, half}) * slice(x, axis, {half, 2 * half});
    x = x.size(axis) % 2 == 0 ? pairs : concatenate({pairs, slice(x, axis, {2 * half})}, axis);
  }
  return x;
}

Var detail_::root_flat_at_zero(const Var& x) {
  const Var is_zero = equal(x, 0);
  return where(is_zero, 0, sqrt(where(is_zero, 1, x)));
}

Var sum_to(const Operand& x, const Shape& shape) {
  return x.shape() == shape ? Var(x) : reshape(apply(Sum{padded_to_rank(shape, x.rank())}, x), shape);
}

Var sum(const Operand& x) { return sum(x, all_axes(x.rank())); }
Var sum(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return x.dtype() == DType::i64 ? sum_of_integers(x, axes, options) : reduce<Sum>("sum", x, axes, options);
}

Var mean(const Operand& x) { return mean(x, all_axes(x.rank())); }

Var mean(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const Var total = reduce<Sum>("mean", cast(x, compute_dtype(x.dtype())), axes, options);  // f16 could not hold it
  const Index count = x.size() / std::max<Index>(total.size(), 1);
  return cast(total / static_cast<double>(count), x.dtype());
}

Var max(const Operand& x) { return max(x, all_axes(x.rank())); }
Var max(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return largest_along("max", x, axes, options);
}

Var min(const Operand& x) { return min(x, all_axes(x.rank())); }

Var min(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return detail_::in_reverse_order(largest_along("min", detail_::in_reverse_order(x), axes, options));
}

Var argmax(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const Var most = largest_along("argmax", x, axes, {.keep_axes = true});
  Shape along = Shape::filled(x.rank(), 1);
  for (const Index axis : resolve_axes(axes, x.rank())) along[axis] = x.size(axis);
  const Var positions = reshape(arange(x.graph(), element_count(along), DType::f64), along);
  return cast(
      min(where(equal(x, most) | not_equal(x, x), positions, static_cast<double>(positions.size())), axes, options),
      DType::i64);
}

Var argmin(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return argmax(detail_::in_reverse_order(x), axes, options);
}

Var logsumexp(const Operand& x) { return logsumexp(x, all_axes(x.rank())); }

Var logsumexp(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const Shape kept = kept_shape("logsumexp", x, axes);
  const Var wide = cast(x, compute_dtype(x.dtype()));
  const Var largest = x.size() == 0 ? sum_to(wide, kept) : apply(Max{kept}, wide);
  const Var shift = stop_gradient(where(is_finite(largest), largest, 0));  // the result does not depend on it
  const Var total = sum_to(exp(wide - shift), kept);
  const Var nothing = equal(total, 0);  // all is -inf. The gradient of log would make 0 / 0 of that.
  const Var y = where(nothing, -std::numeric_limits<double>::infinity(), log(where(nothing, 1, total)) + shift);
  return reshape(cast(y, x.dtype()), reduced_shape(x.shape(), axes, options.keep_axes));
}

Var variance(const Operand& x) { return variance(x, all_axes(x.rank())); }

Var variance(const Operand& x, const ReducedAxes& axes, const VarianceOptions& options) {
  return cast(wide_variance("variance", x, axes, options), x.dtype());
}

Var standard_deviation(const Operand& x) { return standard_deviation(x, all_axes(x.rank())); }

Var standard_deviation(const Operand& x, const ReducedAxes& axes, const VarianceOptions& options) {
  return cast(root_flat_at_zero(wide_variance("standard_deviation", x, axes, options)), x.dtype());
}

Var vector_norm(const Operand& x) { return vector_norm(x, all_axes(x.rank())); }

Var vector_norm(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  const Shape kept = kept_shape("vector_norm", x, axes);
  const Var wide = cast(x, compute_dtype(x.dtype()));
  const Var largest = x.size() == 0 ? sum_to(wide, kept) : apply(Max{kept}, abs(wide));
  const Var scale = stop_gradient(where(is_finite(largest) & (largest > 0), largest, 1));  // which cancels
  const Var y = scale * root_flat_at_zero(sum_to(square(wide / scale), kept));
  return reshape(cast(y, x.dtype()), reduced_shape(x.shape(), axes, options.keep_axes));
}

}  // namespace cotan
