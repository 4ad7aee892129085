// Products as a Contraction whose factors are contiguous along its lanes.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/c/lowering.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/matmul.hpp>

namespace cotan::c {
namespace {

using namespace detail_;

/// Sees a factor as a stack of matrices whose rows the lanes count, and in which each other axis stays within a row or
/// moves by whole matrices. Failing that, as where windows overlap, all of it may be one matrix. Returns the count of
/// rows.
std::optional<Index> rows_to_transpose(const Contraction& op, const Axis& lanes, std::size_t factor, Index size) {
  const Index columns = lanes.strides[factor];
  const auto is_apart = [&](Index period) {
    Index reach = 0;
    for (const Axis& axis : op.axes) {
      const Index stride = std::abs(axis.strides[factor]);
      if (&axis != &lanes && stride % period != 0) reach += stride * (axis.size - 1);
    }
    return size % period == 0 && reach < columns;
  };
  if (columns <= 1) return std::nullopt;
  if (op.starts.at(factor) == 0 && is_apart(lanes.size * columns)) return lanes.size;
  return is_apart(columns) ? std::optional(size / columns) : std::nullopt;
}

Var transposed_factor(Contraction& op, Index rows, Index columns, std::size_t factor, const Var& x) {
  const auto moved = [&](Index place) {
    return place % columns * rows + place / columns % rows + place / (rows * columns) * rows * columns;
  };
  for (Axis& axis : op.axes) axis.strides[factor] = moved(axis.strides[factor]);
  op.starts.at(factor) = moved(op.starts.at(factor));
  return transpose(reshape(x, {-1, rows, columns}), {0, 2, 1});
}

}  // namespace

bool can_pack(std::span<const Axis> axes, std::size_t factor, Index size) {
  Index places = 1;
  for (const Axis& axis : axes) places *= axis.strides[factor] != 0 ? axis.size : 1;
  return places <= size;
}

// The cost is in multiply-adds of the widest vectors, of which a processor does two in the time of one load of a lane.
std::size_t best_lanes(std::span<const Axis> axes, DType dtype, const CostOfMoving& cost_of_moving) {
  const Index width = machines[0].lanes(dtype);
  Index results = 1;
  for (const Axis& axis : axes) results *= is_summed(axis) ? 1 : axis.size;
  const auto cost = [&](const Axis& axis) {
    const Index vectors = points_of(axes) / axis.size * ((axis.size + width - 1) / width);
    Index total = is_summed(axis) ? vectors + vectors / 4 + 8 * results : vectors;
    if (axis.strides[result_cursor] > 1) total += 4 * results;
    for (const std::size_t i : {0, 1}) {
      if (axis.strides[i] != 0 && axis.strides[i] != 1) total += cost_of_moving(axis, i).value_or(2 * points_of(axes));
    }
    return total;
  };
  return std::ranges::min_element(axes.rbegin(), axes.rend(), {}, cost).base() - axes.begin() - 1;
}

Var contract(Contraction op, Vars factors, const Match& match) {
  std::ranges::stable_sort(op.axes, std::greater(), [](const Axis& axis) { return axis.strides[result_cursor]; });
  op.axes = merged(op.axes);
  if (op.axes.empty()) return apply(std::move(op), factors);
  const auto is_packed = [&](std::size_t i) {
    return made_by<Constant>(factors[i]) != nullptr && can_pack(op.axes, i, factors[i].size());
  };
  const auto cost_of_moving = [&](const Axis& lanes, std::size_t i) -> std::optional<Index> {
    if (is_packed(i)) return 0;
    if (!rows_to_transpose(op, lanes, i, factors[i].size())) return std::nullopt;
    const bool is_shared = !match.used_once(match.inputs[i]) || made_by<Input>(match.inputs[i]) != nullptr;
    return factors[i].size() / (is_shared ? 4 : 1);  // with its other readers, or all the steps of a loop
  };
  const Axis& lanes = op.axes[best_lanes(op.axes, op.result.dtype, cost_of_moving)];
  for (const std::size_t i : {0, 1}) {
    if (const std::optional<Index> rows = rows_to_transpose(op, lanes, i, factors[i].size()); rows && !is_packed(i))
      factors[i] = transposed_factor(op, *rows, lanes.strides[i], i, factors[i]);
  }
  return apply(std::move(op), factors);
}

Var lowered(const MatMul& op, const Match& match) {
  const Type& result = match.outputs[0];
  const int rank = result.rank();
  std::array<Dims, 3> strides{{{}, {}, strides_of(result.shape)}};
  for (const int i : {0, 1}) {
    const Shape padded = padded_to_rank(match.inputs[i].shape(), rank);
    strides.at(i) = broadcast_strides(padded, padded);
    if (i == 0 ? op.transpose_a : op.transpose_b) std::swap(strides.at(i)[-2], strides.at(i)[-1]);
  }
  const auto& [a, b, c] = strides;
  Contraction product{{MatMul::name(), result}, {}};
  for (int axis = 0; axis < rank - 2; ++axis) product.axes.push_back({result.shape[axis], {a[axis], b[axis], c[axis]}});
  product.axes.push_back({result.shape[-2], {a[-2], 0, c[-2]}});
  product.axes.push_back({result.shape[-1], {0, b[-1], 1}});
  product.axes.push_back({match.inputs[0].size(op.transpose_a ? -2 : -1), {a[-1], b[-2], 0}});
  return contract(std::move(product), match.inputs, match);
}

}  // namespace cotan::c
