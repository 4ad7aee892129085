// The functions of indexing.hpp that repeat or select elements by their positions.
#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>

namespace cotan {
namespace {

/// For positions inside and outside an axis of this size, the one that each copies.
Var copied_from(const Var& positions, Index size, PadMode mode) {
  const Index period = mode == PadMode::wrap ? size : 2 * (size - 1);
  const Var rest = positions - positions / period * period;
  return mode == PadMode::wrap ? where(rest < 0, rest + size, rest) : minimum(abs(rest), period - abs(rest));
}

Var with_edges(const Var& x, Index axis, Index before, Index after) {
  const auto copies = [&](const Range& edge, Index count) {
    Shape shape = x.shape();
    shape[axis] = count;
    return broadcast_to(slice(x, axis, edge), shape);
  };
  Vars pieces{x};
  if (before > 0) pieces.insert(pieces.begin(), copies({0, 1}, before));
  if (after > 0) pieces.push_back(copies({-1}, after));
  return concatenate(pieces, axis);
}

Var lower_triangle_of(const char* name, const Var& x, Index diagonal) {
  detail_::checked(name, {x}, [&] { require(x.rank() >= 2, "needs at least two axes"); });
  return triangular_mask(x.graph(), x.size(-2), x.size(-1), diagonal);
}

}  // namespace

Var arange(const Graph& graph, Index count, DType dtype, Line line) {
  graph.visit(line);
  graph.require(count >= 0, "arange: the count is ", count);
  return graph.constant(generate({dtype, {count}}, std::identity()));
}

Var arange(const Graph& graph, double start, double stop, double step, DType dtype, Line line) {
  graph.visit(line);
  const double count = std::ceil((stop - start) / step);
  graph.require(step != 0 && count < 0x1p40, "arange: steps of ", step, " do not lead from ", start, " to ", stop);
  const DType exact = is_floating(dtype) ? DType::f64 : dtype;
  return cast(start + step * arange(graph, static_cast<Index>(std::max(count, 0.0)), exact), dtype);
}

Var pad(const Operand& x, const Dims& before, const Dims& after, PadMode mode) {
  const Shape shape = pad(x, before, after).shape();  // which checks the counts
  Var y = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    y = slice(y, axis, {std::max<Index>(-before[axis], 0), x.size(axis) + std::min<Index>(after[axis], 0)});
    if (y.size(axis) == shape[axis]) continue;
    x.graph().require(y.size(axis) > 0, "pad(", x.type(), "): axis ", axis, " has no element to copy");
    const Index first = std::max<Index>(before[axis], 0);
    y = mode == PadMode::edge || y.size(axis) == 1
            ? with_edges(y, axis, first, after[axis])
            : gather(y, axis, copied_from(arange(x.graph(), shape[axis]) - first, y.size(axis), mode));
  }
  return y;
}

Var tile(const Operand& x, const Dims& repeats) {
  x.graph().require(repeats.size() == x.rank() && std::ranges::all_of(repeats, [](Index count) { return count >= 0; }),
                    "tile(", x.type(), "): the repeats ", repeats, " need one count for each axis");
  Var y = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = y.shape();
    const Index outer = element_count(shape.slice(0, axis));
    const Index inner = element_count(shape.slice(axis, x.rank()));
    y = broadcast_to(reshape(y, {outer, 1, inner}), {outer, repeats[axis], inner});
    shape[axis] = element_count({shape[axis], repeats[axis]});
    y = reshape(y, shape);
  }
  return y;
}

Var triangular_mask(const Graph& graph, Index rows, Index columns, Index diagonal, Line line) {
  return arange(graph, columns, DType::i64, line) - reshape(arange(graph, rows), {rows, 1}) <= diagonal;
}

Var tril(const Operand& x, Index diagonal) { return where(lower_triangle_of("tril", x, diagonal), x, 0); }

Var triu(const Operand& x, Index diagonal) {
  return where(lower_triangle_of("triu", x, std::max(diagonal, -std::numeric_limits<Index>::max()) - 1), 0, x);
}

}  // namespace cotan
