// The functions of indexing.hpp that take or add single elements, and rows by segment.
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/indexing.hpp>

namespace cotan {

using detail::Gather;

namespace {

/// The flat positions of their lowerings would hide that both ops keep each of the other axes.
AxisRules all_axes_but(Index axis, const Types& in, const Types& out) {
  AxisRules rules;
  for (int other = 0; other < out[0].rank(); ++other) {
    const Index size = out[0].shape[other];
    if (other == axis || size == 1) continue;
    rules.push_back({AxisRule::keeps, {}, {other}});
    for (const Type& input : in) rules.back().inputs.push_back(input.shape[other] == size ? other : AxisRule::none);
  }
  return rules;
}

/// Inputs: x and the indices.
struct TakeAlongAxis {
  Index axis;

  static std::string name() { return "take_along_axis"; }
  Types setup(const Types& in) const {
    return {{in[0].dtype, broadcast_shapes(reduced_shape(in[0].shape, {axis}), in[1].shape)}};
  }
  Vars lower(const Vars& in) const {
    return {gather(reshape(in[0], {in[0].size()}), 0, detail::flat_positions("take_along_axis", in[0], axis, in[1]))};
  }
  AxisRules axes(const Types& in, const Types& out) const { return all_axes_but(axis, in, out); }
  bool operator==(const TakeAlongAxis&) const = default;
};

/// Inputs: x, the indices and the values, all of one rank.
struct ScatterAdd {
  Index axis;

  static std::string name() { return "scatter_add"; }
  static Types setup(const Types& in) { return {in[0]}; }
  Vars lower(const Vars& in) const {
    const Var positions = detail::flat_positions("scatter_add", in[0], axis, in[1]);
    const Shape shape = broadcast_shapes(positions.shape(), in[2].shape());
    const Var sums = segment_sum(broadcast_to(in[2], shape), broadcast_to(positions, shape), in[0].size());
    return {in[0] + reshape(sums, in[0].shape())};
  }
  AxisRules axes(const Types& in, const Types& out) const { return all_axes_but(axis, in, out); }
  bool operator==(const ScatterAdd&) const = default;
};

Index axis_of_indices(const char* name, const Var& x, Index axis, const Var& indices) {
  return detail::checked(name, {x, indices}, [&] {
    require(indices.dtype() == DType::i64 && indices.rank() == x.rank(), "the indices must be i64, with x's rank");
    broadcast_shapes(reduced_shape(x.shape(), {axis}), indices.shape());
    return resolve_axes({axis}, x.rank())[0];
  });
}

}  // namespace

// Looking each index up among the axis's offsets checks it, where a product would let it stray into the next row.
Var detail::flat_positions(const char* name, const Var& x, Index axis, const Var& indices) {
  axis = axis_of_indices(name, x, axis, indices);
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
  return apply(TakeAlongAxis{axis_of_indices("take_along_axis", x, axis, indices)}, x, indices);
}

Var scatter_add(const Operand& x, Index axis, const Operand& indices, const Operand& values) {
  axis = axis_of_indices("scatter_add", x, axis, indices);
  detail::checked("scatter_add", {x, indices, values}, [&] {
    require_same_dtype({x.type(), values.type()});
    require(values.rank() <= x.rank(), "the values have more axes than x");
    broadcast_shapes(broadcast_shapes(reduced_shape(x.shape(), {axis}), indices.shape()), values.shape());
  });
  return apply(ScatterAdd{axis}, x, indices, reshape(values, padded_to_rank(values.shape(), x.rank())));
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
