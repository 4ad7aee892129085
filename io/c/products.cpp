// Products as a Contraction whose factors are contiguous along its lanes.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/c/lowering.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/matmul.hpp>

namespace cotan::c {
namespace {

using namespace detail;

/// Whether a factor is a stack of matrices whose rows this axis counts, and no other axis moves along.
bool can_transpose(const Contraction& op, const Axis& rows, std::size_t factor, Index size) {
  const Index columns = rows.strides[factor];
  if (columns <= 1 || size % (rows.size * columns) != 0) return false;
  Index reach = 0;
  for (const Axis& axis : op.axes) {
    const Index stride = std::abs(axis.strides[factor]);
    if (&axis != &rows && stride % (rows.size * columns) != 0) reach += stride * (axis.size - 1);
  }
  return reach < columns;
}

Var transposed_factor(Contraction& op, std::size_t lanes, std::size_t factor, const Var& x) {
  const Index rows = op.axes[lanes].size;
  const Index columns = op.axes[lanes].strides[factor];
  for (Axis& axis : op.axes) axis.strides[factor] *= std::abs(axis.strides[factor]) < columns ? rows : 1;
  op.axes[lanes].strides[factor] = 1;
  op.starts.at(factor) += op.starts.at(factor) % columns * (rows - 1);
  return transpose(reshape(x, {-1, rows, columns}), {0, 2, 1});
}

}  // namespace

bool can_pack(std::span<const Axis> axes, std::size_t factor, Index size) {
  Index places = 1;
  for (const Axis& axis : axes) places *= axis.strides[factor] != 0 ? axis.size : 1;
  return places <= size;
}

// The cost is in multiply-adds of the widest vectors, of which a processor does two in the time of one load of a lane.
std::size_t best_lanes(std::span<const Axis> axes, std::array<Contraction::Layout, 2> layouts,
                       std::array<Index, 2> sizes, DType dtype) {
  const Index width = machines[0].lanes(dtype);
  Index results = 1;
  for (const Axis& axis : axes) results *= is_summed(axis) ? 1 : axis.size;
  const auto cost = [&](const Axis& axis) {
    const Index vectors = points_of(axes) / axis.size * ((axis.size + width - 1) / width);
    Index total = is_summed(axis) ? vectors + vectors / 4 + 8 * results : vectors;
    if (axis.strides[result_cursor] > 1) total += 4 * results;
    for (const std::size_t i : {0, 1}) {
      if (axis.strides[i] == 0 || axis.strides[i] == 1 || layouts.at(i) == Contraction::Layout::free) continue;
      total += layouts.at(i) == Contraction::Layout::fixed ? 2 * points_of(axes) : sizes.at(i);
    }
    return total;
  };
  return std::ranges::min_element(axes.rbegin(), axes.rend(), {}, cost).base() - axes.begin() - 1;
}

Var contract(Contraction op, Vars factors, const Match& match) {
  std::ranges::stable_sort(op.axes, std::greater(), [](const Axis& axis) { return axis.strides[result_cursor]; });
  op.axes = merged(op.axes);
  if (op.axes.empty()) return apply(std::move(op), factors);
  std::array<Contraction::Layout, 2> layouts{};
  for (const std::size_t i : {0, 1}) {
    const bool is_fixed = !can_pack(op.axes, i, factors[i].size());
    const bool is_constant = made_by<Constant>(factors[i]) != nullptr;
    layouts.at(i) = is_fixed      ? Contraction::Layout::fixed
                    : is_constant ? Contraction::Layout::free
                                  : Contraction::Layout::movable;
  }
  const auto size_of_copy = [&](int i) {  // which its other readers share, or all the steps of a loop
    return match.used_once(match.inputs[i]) && made_by<Input>(match.inputs[i]) == nullptr ? factors[i].size()
                                                                                          : factors[i].size() / 4;
  };
  const std::size_t lanes = best_lanes(op.axes, layouts, {size_of_copy(0), size_of_copy(1)}, op.result.dtype);
  for (const std::size_t i : {0, 1}) {
    if (layouts.at(i) == Contraction::Layout::movable && can_transpose(op, op.axes[lanes], i, factors[i].size()))
      factors[i] = transposed_factor(op, lanes, i, factors[i]);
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
