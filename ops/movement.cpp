#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/run/loop.hpp>

namespace cotan {

Types detail::Reshaping::setup(const Types& inputs) const {
  Shape result = shape;
  if (Index* open = std::ranges::find(result, -1); open != result.end()) {
    *open = 1;
    require(!result.contains(-1), "only one size of ", shape, " may be -1");
    require(element_count(result) > 0, "the -1 in ", shape, " could stand for any size");
    *open = inputs[0].size() / element_count(result);
  }
  require(element_count(result) == inputs[0].size(), inputs[0].size(), " elements do not fit the shape ", shape);
  return {{inputs[0].dtype, result}};
}

Types detail::Transpose::setup(const Types& inputs) const {
  require(order.size() == inputs[0].rank(), "the order ", order, " must name each of the ", inputs[0].rank(), " axes");
  return {{inputs[0].dtype, permute(inputs[0].shape, resolve_axes(order, order.size()))}};
}

Kernel detail::Transpose::prepare(Preparation& node) const {
  const Access from(node.outputs[0].shape, permute(strides_of(node.inputs[0].shape), order));
  return from.is_all_of(node.inputs[0].size()) ? Kernel() : prepare_strided_copy(node, from);
}

Vars detail::Transpose::bprop(const Adjoint& adjoint) const { return {transpose(adjoint.dy(), inverse_order(order))}; }

Vars detail::Transpose::batched(const Stacks& s) const {
  Axes shifted{0};
  for (const Index axis : order) shifted.push_back(axis + 1);
  return {transpose(s.x(), shifted)};
}

Var detail::aligned_input(const Stacks& s, Index i) {
  return s.varies(i) ? reshape(s.x(i), s.stacked(padded_to_rank(s.x_type(i).shape, s.y_type().rank()))) : s.given(i);
}

Vars detail::Broadcast::batched(const Stacks& s) const { return {broadcast_to(aligned_input(s, 0), s.stacked(shape))}; }

Types detail::Broadcast::setup(const Types& inputs) const {
  require(broadcasts_to(inputs[0].shape, shape), "cannot broadcast to ", shape);
  return {{inputs[0].dtype, shape}};
}

Kernel detail::Broadcast::prepare(Preparation& node) const {
  return prepare_strided_copy(node, Access::broadcast(node.inputs[0].shape, shape));
}

Var reshape(const Operand& x, const Shape& shape) {
  return x.shape() == shape ? Var(x) : apply(detail::Reshaping{shape}, x);
}

Var flatten(const Operand& x) {
  return reshape(x, {x.size(0), element_count(x.shape().slice(1, std::max(x.rank(), 1)))});
}

Var transpose(const Operand& x, const Axes& order) {
  Axes resolved = order;
  for (Index& axis : resolved) axis += -x.rank() <= axis && axis < 0 ? x.rank() : 0;
  return apply(detail::Transpose{resolved}, x);
}

Var transpose(const Operand& x) {
  x.graph().require(x.rank() >= 2, "transpose(", x.type(), "): needs at least two axes");
  Axes order = all_axes(x.rank());
  std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return transpose(x, order);
}

Var detail::with_axis_moved(const Var& x, Index from, Index to) {
  Axes order = all_axes(x.rank());
  from < to ? std::rotate(order.begin() + from, order.begin() + from + 1, order.begin() + to + 1)
            : std::rotate(order.begin() + to, order.begin() + from, order.begin() + from + 1);
  return from == to ? x : transpose(x, order);
}

Var broadcast_to(const Operand& x, const Shape& shape) {
  return x.shape() == shape ? Var(x) : apply(detail::Broadcast{shape}, x);
}

}  // namespace cotan
