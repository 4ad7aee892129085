// The functions of indexing.hpp that take or add single elements, and rows by segment.
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/indexing.hpp>

namespace cotan {

using detail_::Gather;

namespace {

// The row-major number of each element that the indices mean.
// Looking each index up among the axis's offsets checks it, where a product would let it stray into the next row.
Var flat_positions(const char* name, const Var& x, Index axis, const Var& indices) {
  const auto offsets = [&](Index along) { return arange(x.graph(), x.size(along)) * strides_of(x.shape())[along]; };
  Var starts = x.graph().constant(0, DType::i64);
  for (const Index other : all_axes(x.rank())) {
    Shape shape = Shape::filled(x.rank(), 1);
    shape[other] = x.size(other);
    if (other != axis) starts += reshape(offsets(other), shape);
  }
  return starts + apply(Gather{.axis = 0, .allow_negative = true, .label = name}, offsets(axis), indices);
}

/// Inputs: x, the indices, and to add to x, the values. Its lowering numbers all elements, which hides that it keeps
/// the other axes apart.
struct AlongAxis {
  Index axis;
  bool adds;

  std::string name() const { return adds ? "scatter_add" : "take_along_axis"; }
  Types setup(const Types& in) const {
    return {{in[0].dtype, adds ? in[0].shape : broadcast_shapes(reduced_shape(in[0].shape, {axis}), in[1].shape)}};
  }

  Vars lower(const Vars& in) const {
    const Var& x = in[0];
    const Var positions = flat_positions(adds ? "scatter_add" : "take_along_axis", x, axis, in[1]);
    if (!adds) return {gather(reshape(x, {x.size()}), 0, positions)};
    const Shape shape = broadcast_shapes(positions.shape(), in[2].shape());
    return {x + reshape(segment_sum(broadcast_to(in[2], shape), broadcast_to(positions, shape), x.size()), x.shape())};
  }

  AxisRules axes(const Types& in, const Types& out) const {
    const Type& result = out[0];
    AxisRules rules;
    for (int own = 0; own < result.rank(); ++own) {
      if (result.shape[own] == 1 || (own == axis && adds)) continue;
      AxisRule& rule = rules.emplace_back(AxisRule{AxisRule::keeps, {}, {own}});
      for (const Type& input : in) {
        const int same = own - result.rank() + input.rank();
        rule.inputs.push_back(same >= 0 && input.shape[same] == result.shape[own] ? same : AxisRule::none);
      }
      if (own == axis) rule.inputs[0] = AxisRule::none;
    }
    return rules;
  }

  bool operator==(const AlongAxis&) const = default;
};

/// The axis, and the shape of the elements that the indices mean.
std::pair<Index, Shape> checked_indices(const char* name, const Var& x, Index axis, const Var& indices) {
  return detail_::checked(name, {x, indices}, [&] {
    require(indices.dtype() == DType::i64 && indices.rank() == x.rank(), "the indices must be i64, with x's rank");
    const Shape shape = broadcast_shapes(reduced_shape(x.shape(), {axis}), indices.shape());
    return std::pair(resolve_axes({axis}, x.rank())[0], shape);
  });
}

}  // namespace

Var take_along_axis(const Operand& x, Index axis, const Operand& indices) {
  return apply(AlongAxis{checked_indices("take_along_axis", x, axis, indices).first, /*adds=*/false}, x, indices);
}

Var scatter_add(const Operand& x, Index axis, const Operand& indices, const Operand& values) {
  const std::pair<Index, Shape> taken = checked_indices("scatter_add", x, axis, indices);
  detail_::checked("scatter_add", {x, indices, values}, [&] {
    require_same_dtype({x.type(), values.type()});
    require(x.dtype() != DType::boolean, "cannot add masks: cast them first");
    require(values.rank() <= x.rank(), "the values have more axes than x");
    broadcast_shapes(taken.second, values.shape());
  });
  return apply(AlongAxis{taken.first, /*adds=*/true}, x, indices, values);
}

Var segment_sum(const Operand& values, const Operand& ids, Index segments) {
  detail_::checked("segment_sum", {values, ids}, [&] {
    require(values.dtype() != DType::boolean, "cannot add masks: cast them first");
    require(ids.rank() <= values.rank() && values.shape().slice(0, ids.rank()) == ids.shape(),
            "the values' shape must start with that of the ids");
  });
  const Shape shape = prepended(segments, values.shape().slice(ids.rank(), values.rank()));
  return apply(Gather{0, /*allow_negative=*/false, shape, "segment_sum"}, values, ids);
}

}  // namespace cotan
