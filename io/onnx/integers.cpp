#include <cotan/engine/primitives.hpp>
#include <cotan/io/onnx/integers.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/guard.hpp>

namespace cotan::detail {
namespace {

Var roughly(const Var& x) { return cast(x, DType::f64); }
Var truncated(const Var& x) { return cast(x, DType::i64); }

/// -|x|, which unlike |x| cannot overflow.
Var negative_size(const Var& x) { return where(x > 0, -x, x); }

}  // namespace

Var integer_quotient(const Var& a, const Var& b) {
  const bool exporting = a.graph().options().labels;
  const Var divisor = roughly(exporting ? b : guarded(b, not_equal(b, 0), "Div", "an integer is divided by zero"));
  Var quotient = truncated(roughly(a) / divisor);
  quotient += truncated(roughly(a - quotient * b) / divisor);  // now it is off by one at most
  const Var rest = a - quotient * b;
  const Var outwards = where(equal(a < 0, b < 0), full_like(a, 1), -1);
  const Var too_far = not_equal(rest, 0) & not_equal(rest < 0, a < 0);
  const Var too_near = negative_size(rest) <= negative_size(b);
  return quotient + where(too_far, -outwards, where(too_near, outwards, 0));
}

// By squaring. From the 64th power on only -1, 0 and 1 do not overflow, and for those the parity is enough.
Var integer_power(const Var& base, const Var& exponent) {
  const Var parity = negative_size(exponent - integer_quotient(exponent, full_like(exponent, 2)) * 2);
  Var left = where((exponent >= 0) & (exponent < 64), exponent, 64 - parity);
  Var power = full_like(base, 1);
  for (int bit = 64; bit > 0; bit /= 2) {
    power = power * power * where(left >= bit, base, 1);
    left = where(left >= bit, left - bit, left);
  }
  return where((exponent < 0) & (negative_size(base) < -1), 0, power);
}

// Digits of 21 bits have exact sums in f64.
Var integer_sum(const Operand& x, const Axes& axes, const ReduceOptions& options) {
  Var rest = x;
  Var total = x.graph().constant(0, DType::i64);
  for (const Index unit : {Index{1} << 42, Index{1} << 21, Index{1}}) {
    const Var digit = truncated(roughly(rest) / unit);
    total += truncated(sum(roughly(digit), axes, options)) * unit;
    rest -= digit * unit;
  }
  return total;
}

Var integer_mean(const Operand& x, const Axes& axes, const ReduceOptions& options) {
  const Var total = integer_sum(x, axes, options);
  const Index count = std::max<Index>(x.size() / std::max<Index>(total.size(), 1), 1);
  return integer_quotient(total, x.graph().constant(Tensor({}, {count})));
}

// Those that round to the largest f64 are so close to it that their distances are exact.
Var integer_max(const Operand& x, const Axes& axes, const ReduceOptions& options) {
  const Var rough = max(roughly(x), axes, {.keep_axes = true});
  const Var excess = where(equal(roughly(x), rough), roughly(x - truncated(rough)), -0x1p62);
  return reshape(truncated(rough) + truncated(max(excess, axes, {.keep_axes = true})),
                 reduced_shape(x.shape(), axes, options.keep_axes));
}

Var integer_min(const Operand& x, const Axes& axes, const ReduceOptions& options) {
  return -1 - integer_max(-1 - x, axes, options);
}

}  // namespace cotan::detail
