// Taking tensors apart and putting them together, in any dtype. Negative axes count from the end.
#pragma once

#include <cotan/ops/elementwise.hpp>

namespace cotan {

/// Python's start:stop:step. Negative positions count from the end, those past an end are moved to it, and the step
/// may be negative.
struct Range {
  std::optional<Index> start{};
  std::optional<Index> stop{};
  Index step = 1;
};

/// However many slices are taken of one tensor, their gradients are put together in a single pass.
Var slice(const Operand& x, Index axis, const Range& range);
/// One position of an axis, which is dropped.
Var select(const Operand& x, Index axis, Index position);

/// Consecutive pieces of these sizes, or this many equal pieces.
Vars split(const Operand& x, Index axis, const std::vector<Index>& sizes);
Vars split_evenly(const Operand& x, Index axis, Index pieces);

/// Joins along an axis that the pieces have, or along a new one.
Var concatenate(const Operands& pieces, Index axis = 0);
Var stack(const Operands& pieces, Index axis = 0);
/// The same with Tensors and numbers among the pieces. A number fills one position of the axis.
Var concatenate(std::initializer_list<Term> pieces, Index axis = 0);
Var stack(std::initializer_list<Term> pieces, Index axis = 0);

/// Adds this many elements of `value` before and after x along each axis. A negative count removes elements.
Var pad(const Operand& x, const Dims& before, const Dims& after, double value = 0);

enum class PadMode : std::uint8_t {
  reflect,  ///< c b | a b c | b a
  edge,     ///< a a | a b c | c c
  wrap,     ///< b c | a b c | a b
};

/// The same with x's own elements. A count may be larger than the axis.
Var pad(const Operand& x, const Dims& before, const Dims& after, PadMode mode);

/// Repeats x this many times along each axis.
Var tile(const Operand& x, const Dims& repeats);

/// 0, 1, ..., count - 1.
Var arange(const Graph& graph, Index count, DType dtype = DType::i64, Line line = Line::current());
/// start, start + step, ..., up to but not including `stop`.
Var arange(const Graph& graph, double start, double stop, double step, DType dtype, Line line = Line::current());

/// The lower or the upper triangle of each matrix in the last two axes, and zeros or false elsewhere. It ends at the
/// diagonal that is so many columns to the right of the main one.
Var tril(const Operand& x, Index diagonal = 0);
Var triu(const Operand& x, Index diagonal = 0);
/// bool[rows, columns], true in the triangle that `tril` keeps.
Var triangular_mask(const Graph& graph, Index rows, Index columns, Index diagonal = 0, Line line = Line::current());

/// Replaces the axis by those of the i64 `indices`, as NumPy's take does. A negative index counts from the end, and one
/// outside the axis is an error when the program runs.
Var gather(const Operand& x, Index axis, const Operand& indices);
/// The rows of a table with these numbers. A negative one is an error too.
Var embedding(const Operand& table, const Operand& indices);

/// One element for each index: along axis 1, y[i, j] = x[i, indices[i, j]]. Both have one rank, and their other axes
/// broadcast. Indices are as for `gather`.
Var take_along_axis(const Operand& x, Index axis, const Operand& indices);
/// The other way: a copy of x with x[i, indices[i, j]] += values[i, j]. Repeated indices add up, in order.
Var scatter_add(const Operand& x, Index axis, const Operand& indices, const Operand& values);

/// [segments, ...]: row s is the sum of the rows of `values` whose number in `ids` is s. They may be in any order.
Var segment_sum(const Operand& values, const Operand& ids, Index segments);

}  // namespace cotan
