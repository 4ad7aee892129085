#include <cotan/engine/primitives.hpp>
#include <cotan/io/onnx/integers.hpp>
#include <cotan/ops/logic.hpp>

namespace cotan::detail {
namespace {

/// -|x|, which unlike |x| cannot overflow.
Var negative_size(const Var& x) { return where(x > 0, -x, x); }

}  // namespace

// By squaring. From the 64th power on only -1, 0 and 1 do not overflow, and for those the parity is enough.
Var integer_power(const Var& base, const Var& exponent) {
  const Var parity = negative_size(exponent - exponent / 2 * 2);
  Var left = where((exponent >= 0) & (exponent < 64), exponent, 64 - parity);
  Var power = full_like(base, 1);
  for (int bit = 64; bit > 0; bit /= 2) {
    power = power * power * where(left >= bit, base, 1);
    left = where(left >= bit, left - bit, left);
  }
  return where((exponent < 0) & (negative_size(base) < -1), 0, power);
}

Var integer_mean(const Operand& x, const Axes& axes, const ReduceOptions& options) {
  const Var total = sum(x, axes, options);
  return total / std::max<Index>(x.size() / std::max<Index>(total.size(), 1), 1);
}

}  // namespace cotan::detail
