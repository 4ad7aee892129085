#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>

namespace cotan {

Types detail_::Reshaping::setup(const Types& inputs) const {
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

Var detail_::aligned_input(const Stacks& s, Index i) {
  return s.varies(i) ? reshape(s.x(i), s.stacked(padded_to_rank(s.x_type(i).shape, s.y_type().rank()))) : s.given(i);
}

Vars detail_::Broadcast::batched(const Stacks& s) const {
  return {broadcast_to(aligned_input(s, 0), s.stacked(shape))};
}

Types detail_::Broadcast::setup(const Types& inputs) const {
  require(broadcasts_to(inputs[0].shape, shape), "cannot broadcast to ", shape);
  return {{inputs[0].dtype, shape}};
}

Var reshape(const Operand& x, const Shape& shape) {
  return x.shape() == shape ? Var(x) : apply(detail_::Reshaping{shape}, x);
}

Var broadcast_to(const Operand& x, const Shape& shape) {
  return x.shape() == shape ? Var(x) : apply(detail_::Broadcast{shape}, x);
}

Var stop_gradient(const Operand& x) { return apply(detail_::StopGradient{}, x); }

Var full_like(const Operand& x, double value) { return broadcast_to(x.graph().constant(value, x.dtype()), x.shape()); }

}  // namespace cotan
