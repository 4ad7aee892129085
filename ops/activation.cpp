#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/label.hpp>
#include <cotan/ops/reduce.hpp>
#include <numbers>

namespace cotan {
namespace {

/// x less its maximum along the axis. Softmax does not depend on the shift, so no gradient needs to pass through it.
Var shifted(const char* name, const Var& x, Index axis) {
  detail::checked(name, {x}, [&] {
    require_floating({x.type()});
    resolve_axes({axis}, x.rank());
  });
  const Var wide = cast(x, compute_dtype(x.dtype()));
  return x.size() == 0 ? wide : wide - stop_gradient(max(wide, {axis}, {.keep_axes = true}));
}

}  // namespace

Var leaky_relu(const Operand& x, const Term& slope) { return relu(x) + slope * detail::negative_part(x); }

Var elu(const Operand& x, double alpha) { return relu(x) + alpha * expm1(detail::negative_part(x)); }

Var silu(const Operand& x) { return x * sigmoid(x); }

Var gelu(const Operand& x, Gelu form) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  if (form == Gelu::exact) return x * (0.5 + 0.5 * erf(x * (1 / sqrt2)));
  const Var near = clip(x, -30, 30);  // the cube must not overflow, and beyond this the sigmoid is flat
  return x * sigmoid(2 * sqrt2 * inv_sqrtpi * near * (1 + 0.044715 * square(near)));  // (1 + tanh u) / 2 = sigmoid 2u
}

Var softmax(const Operand& x, Index axis) {
  const Var powers = exp(shifted("softmax", x, axis));
  return detail::labelled(cast(powers / sum(powers, {axis}, {.keep_axes = true}), x.dtype()), {"softmax", {axis}}, {x});
}

Var log_softmax(const Operand& x, Index axis) {
  const Var small = shifted("log_softmax", x, axis);
  const Var y = small - log(sum(exp(small), {axis}, {.keep_axes = true}));
  return detail::labelled(cast(y, x.dtype()), {"log_softmax", {axis}}, {x});
}

}  // namespace cotan
