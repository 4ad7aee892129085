#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan {

Types detail_::Transpose::setup(const Types& inputs) const {
  require(order.size() == inputs[0].rank(), "the order ", order, " must name each of the ", inputs[0].rank(), " axes");
  return {{inputs[0].dtype, permute(inputs[0].shape, resolve_axes(order, order.size()))}};
}

Vars detail_::Transpose::bprop(const Adjoint& adjoint) const { return {transpose(adjoint.dy(), inverse_order(order))}; }

AxisRules detail_::Transpose::axes(const Types&, const Types&) const {
  AxisRules rules;
  for (int axis = 0; axis < order.size(); ++axis)
    rules.push_back({AxisRule::keeps, {static_cast<int>(order[axis])}, {axis}});
  return rules;
}

Vars detail_::Transpose::batched(const Stacks& s) const {
  Axes shifted{0};
  for (const Index axis : order) shifted.push_back(axis + 1);
  return {transpose(s.x(), shifted)};
}

Var flatten(const Operand& x) {
  return reshape(x, {x.size(0), element_count(x.shape().slice(1, std::max(x.rank(), 1)))});
}

Var transpose(const Operand& x, const Axes& order) {
  Axes resolved = order;
  for (Index& axis : resolved) axis += -x.rank() <= axis && axis < 0 ? x.rank() : 0;
  return apply(detail_::Transpose{resolved}, x);
}

Var transpose(const Operand& x) {
  x.graph().require(x.rank() >= 2, "transpose(", x.type(), "): needs at least two axes");
  Axes order = all_axes(x.rank());
  std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return transpose(x, order);
}

Var detail_::with_axis_moved(const Var& x, Index from, Index to) {
  Axes order = all_axes(x.rank());
  from < to ? std::rotate(order.begin() + from, order.begin() + from + 1, order.begin() + to + 1)
            : std::rotate(order.begin() + to, order.begin() + from, order.begin() + from + 1);
  return from == to ? x : transpose(x, order);
}

Var detail_::repeat_each(const Var& x, Index axis, Index times) {
  Shape shape = x.shape();
  const Index outer = element_count(shape.slice(0, static_cast<int>(axis) + 1));
  const Index inner = strides_of(shape)[axis];
  shape[axis] = element_count({shape[axis], times});
  return reshape(broadcast_to(reshape(x, {outer, 1, inner}), {outer, times, inner}), shape);
}

Var detail_::reorder(const Var& x, Transpose transpose) {
  Var source = x;
  if (const auto* earlier = made_by<Transpose>(x)) {
    transpose.order = permute(earlier->order, transpose.order);
    source = x.input(0);
  }
  return transpose.order == all_axes(x.rank()) ? source : apply(transpose, source);
}

Vars detail_::apply_in_order(const OpPtr& op, Vars inputs, const Axes& order) {
  for (Var& input : inputs) {
    if (input.rank() > 0) input = reorder(reshape(input, padded_to_rank(input.shape(), order.size())), {order});
  }
  Vars outputs = inputs[0].graph().add(op, inputs);
  for (Var& output : outputs) output = reorder(output, {inverse_order(order), /*deferred=*/true});
  return outputs;
}

Vars detail_::cast_each(Vars vars, DType (*dtype)(DType)) {
  for (Var& var : vars) var = cast(var, dtype(var.dtype()));
  return vars;
}

Vars detail_::cast_each(Vars vars, const Types& types) {
  for (std::size_t i = 0; i < vars.size(); ++i) vars[i] = cast(vars[i], types.at(i).dtype);
  return vars;
}

}  // namespace cotan
