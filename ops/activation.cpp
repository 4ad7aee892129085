#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/reduce.hpp>
#include <numbers>

namespace cotan {
namespace {

Var normalized_exponential(const Var& x, detail_::SoftmaxOp op) {
  op.axis = detail_::checked(op.name().c_str(), {x}, [&] {
    require_floating({x.type()});
    return resolve_axes({op.axis}, x.rank())[0];
  });
  return cast(apply(op, cast(x, compute_dtype(x.dtype()))), x.dtype());
}

}  // namespace

Vars detail_::SoftmaxOp::bprop(const Adjoint& g) const {
  if (logarithm) return {g.dy() - exp(g.y()) * sum(g.dy(), {axis}, {.keep_axes = true})};
  return {g.y() * (g.dy() - sum(g.dy() * g.y(), {axis}, {.keep_axes = true}))};
}

Vars detail_::SoftmaxOp::lower(const Vars& inputs) const {
  const Var& x = inputs[0];
  // The result does not depend on the shift, so no gradient needs to pass through it.
  const Var small = x.size() == 0 ? x : x - stop_gradient(max(x, {axis}, {.keep_axes = true}));
  const Var powers = exp(small);
  const Var total = sum(powers, {axis}, {.keep_axes = true});
  return {logarithm ? small - log(total) : powers / total};
}

AxisRules detail_::SoftmaxOp::axes(const Types& in, const Types& out) const {
  AxisRules rules = broadcast_axes(in, out);
  std::erase_if(rules, [&](const AxisRule& rule) { return rule.inputs[0] == axis; });
  return rules;
}

detail_::SoftmaxOp detail_::SoftmaxOp::permuted(const Axes& order) const {
  return {inverse_order(order)[axis], logarithm};
}

Var leaky_relu(const Operand& x, const Term& slope) { return relu(x) + slope * detail_::negative_part(x); }

Var elu(const Operand& x, double alpha) { return relu(x) + alpha * expm1(detail_::negative_part(x)); }

Var silu(const Operand& x) { return x * sigmoid(x); }

Var gelu(const Operand& x, Gelu form) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  if (form == Gelu::exact) return x * (0.5 + 0.5 * erf(x * (1 / sqrt2)));
  const Var near = clip(x, -30, 30);  // the cube must not overflow, and beyond this the sigmoid is flat
  return x * sigmoid(2 * sqrt2 * inv_sqrtpi * near * (1 + 0.044715 * square(near)));  // (1 + tanh u) / 2 = sigmoid 2u
}

Var softmax(const Operand& x, Index axis) { return normalized_exponential(x, {axis, /*logarithm=*/false}); }
Var log_softmax(const Operand& x, Index axis) { return normalized_exponential(x, {axis, /*logarithm=*/true}); }

}  // namespace cotan
