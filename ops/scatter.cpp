// The functions of indexing.hpp that take or add single elements, and rows by segment.
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/indexing.hpp>

namespace cotan {

using detail::Gather;

// Looking each index up among the axis's offsets checks it, where a product would let it stray into the next row.
Var detail::flat_positions(const char* name, const Var& x, Index axis, const Var& indices) {
  axis = checked(name, {x, indices}, [&] {
    require(indices.dtype() == DType::i64 && indices.rank() == x.rank(), "the indices must be i64, with x's rank");
    broadcast_shapes(reduced_shape(x.shape(), {axis}), indices.shape());
    return resolve_axes({axis}, x.rank())[0];
  });
  const auto offsets = [&](Index along) { return arange(x.graph(), x.size(along)) * strides_of(x.shape())[along]; };
  Var starts = x.graph().constant(0, DType::i64);
  for (const Index other : all_axes(x.rank())) {
    Shape shape = Shape::filled(x.rank(), 1);
    shape[other] = x.size(other);
    if (other != axis) starts += reshape(offsets(other), shape);
  }
  return starts + apply(Gather{.axis = 0, .allow_negative = true, .label = name}, offsets(axis), indices);
}

Var take_along_axis(const Operand& x, Index axis, const Operand& indices) {
  return gather(reshape(x, {x.size()}), 0, detail::flat_positions("take_along_axis", x, axis, indices));
}

Var scatter_add(const Operand& x, Index axis, const Operand& indices, const Operand& values) {
  const Var positions = detail::flat_positions("scatter_add", x, axis, indices);
  const Shape shape = detail::checked("scatter_add", {x, indices, values}, [&] {
    require_same_dtype({x.type(), values.type()});
    require(values.rank() <= x.rank(), "the values have more axes than x");
    return broadcast_shapes(positions.shape(), values.shape());
  });
  return x + reshape(segment_sum(broadcast_to(values, shape), broadcast_to(positions, shape), x.size()), x.shape());
}

Var segment_sum(const Operand& values, const Operand& ids, Index segments) {
  detail::checked("segment_sum", {values, ids}, [&] {
    require(values.dtype() != DType::boolean, "cannot add masks: cast them first");
    require(ids.rank() <= values.rank() && values.shape().slice(0, ids.rank()) == ids.shape(),
            "the values' shape must start with that of the ids");
  });
  const Shape shape = prepended(segments, values.shape().slice(ids.rank(), values.rank()));
  return apply(Gather{0, /*allow_negative=*/false, shape, "segment_sum"}, values, ids);
}

}  // namespace cotan
