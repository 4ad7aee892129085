#include <cmath>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/gradient/masks.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/factorizations.hpp>
#include <cotan/ops/reduce.hpp>
#include <numbers>

namespace cotan::detail_ {
namespace {

/// The two parts of an axis of this size.
std::pair<Range, Range> halves_of(Index size) {
  const Index middle = round_up(size / 2, size > small_matrix ? small_matrix : 1);
  return {{0, middle}, {middle}};
}

Var rows_of(const Var& a, const Range& rows) { return slice(a, -2, rows); }
Var block_of(const Var& a, const Range& rows, const Range& columns) { return slice(rows_of(a, rows), -1, columns); }

Var from_blocks(const Var& top_left, const Var& top_right, const Var& bottom_left, const Var& bottom_right) {
  return concatenate({concatenate({top_left, top_right}, -1), concatenate({bottom_left, bottom_right}, -1)}, -2);
}

Var substituted(const Var& a, const Var& b, const TriangularOptions& options = {}) {
  return apply(TriangularSolve{{}, options}, a, b);
}

/// A row for each column of each matrix.
Var all_columns(const Var& x) {
  return reshape(transpose(x), {element_count(batch_of(x.shape())) * x.size(-1), x.size(-2)});
}

/// A lone matrix meets all right-hand sides at once. Others are repeated.
Var with_one_batch(const Var& a, const Var& b, const TriangularOptions& options) {
  const Shape shape = SystemOp::setup({a.type(), b.type()})[0].shape;
  if (a.rank() == 2) {
    const Var x = substituted(a, transpose(all_columns(b)), options);
    return transpose(reshape(transpose(x), joined(batch_of(shape), {b.size(-1), b.size(-2)})));
  }
  return substituted(broadcast_to(a, joined(batch_of(shape), {a.size(-2), a.size(-1)})), broadcast_to(b, shape),
                     options);
}

/// a' b for two lower triangles, right only in its own lower triangle. Skipping one block of zeros halves the work.
Var lower_product(const Var& a, const Var& b) {
  if (a.size(-1) < 4 * small_matrix) return matmul(transpose(a), b);
  const auto [first, second] = halves_of(a.size(-1));
  const Var top = matmul(transpose(slice(a, -1, first)), slice(b, -1, first));
  const Var bottom = matmul(transpose(block_of(a, second, second)), rows_of(b, second));
  return concatenate({concatenate({top, full_like(block_of(a, first, second), 0)}, -1), bottom}, -2);
}

/// Swaps the largest element to the top, and divides the others by it.
Vars lu_of_column(const Var& column) {
  const Var rows = arange(column.graph(), column.size(-2));
  const Var largest = argmax(abs(column), -2);
  const Var order = where(equal(rows, 0), largest, where(equal(rows, largest), 0, rows));
  const Var swapped = reordered_rows(column, order);
  const Var pivot = rows_of(swapped, {0, 1});
  const Var sign = 2 * cast(equal(select(largest, -1, 0), 0), column.dtype()) - 1;
  return {concatenate({pivot, rows_of(swapped, {1}) / where(equal(pivot, 0), 1, pivot)}, -2), order, sign};
}

}  // namespace

Var reordered_rows(const Var& x, const Var& order, bool undo) {
  const Shape batch = batch_of(x.shape());
  const Index matrices = element_count(batch);
  const Index count = matrices * x.size(-2);
  const Var starts = reshape(arange(x.graph(), matrices), joined(batch, {1})) * x.size(-2);
  const Var numbers = batch.empty() ? order : reshape(starts + order, {count});
  const Var rows = reshape(x, {count, x.size(-1)});
  return reshape(undo ? segment_sum(rows, numbers, count) : embedding(rows, numbers), x.shape());
}

Types SystemOp::setup(const Types& inputs) {
  const Shape& b = inputs[1].shape;
  return {{require_floating(inputs), joined(broadcast_shapes(batch_of(inputs[0].shape), batch_of(b)), {b[-2], b[-1]})}};
}

AxisRules SystemOp::axes(const Types& in, const Types& out) {
  const auto batch = [](const Type& type) { return Type{type.dtype, batch_of(type.shape)}; };
  AxisRules rules = broadcast_axes({batch(in[0]), batch(in[1])}, {batch(out[0])});
  rules.push_back({AxisRule::keeps, {AxisRule::none, in[1].rank() - 1}, {out[0].rank() - 1}});
  return rules;
}

// From a x = b follows da = -db x'.
Vars SystemOp::gradients_from(const Adjoint& g, const Var& db, bool transposed) {
  const Var& left = transposed ? g.y() : db;
  const Var& right = transposed ? db : g.y();
  const Var da = g.x().rank() == 2 ? matmul(transpose(-all_columns(left)), all_columns(right))
                                   : sum_to(matmul(-left, transpose(right)), g.x().shape());
  const int batch_axes = db.rank() - 2;
  return {masked_matrices(da, g, batch_axes), masked_matrices(db, g, batch_axes)};
}

Vars TriangularSolve::bprop(const Adjoint& g) const {
  const Var db = substituted(g.x(0), g.dy(), {options.lower, !options.transposed, options.unit_diagonal});
  const Vars both = gradients_from(g, db, options.transposed);
  const Index unread = options.unit_diagonal ? 1 : 0;
  return {options.lower ? tril(both[0], -unread) : triu(both[0], unread), both[1]};
}

Vars TriangularSolve::lower(const Vars& inputs) const {
  const Var& a = inputs[0];
  const Var& b = inputs[1];
  if (batch_of(a.shape()) != batch_of(b.shape())) return {with_one_batch(a, b, options)};
  if (a.size(-1) == 0) return {b};
  if (a.size(-1) == 1) return {options.unit_diagonal ? b : b / a};
  auto [early, late] = halves_of(a.size(-1));
  if (!is_forward()) std::swap(early, late);
  const Var known = substituted(block_of(a, early, early), rows_of(b, early), options);
  const Var coupling = options.transposed ? transpose(block_of(a, early, late)) : block_of(a, late, early);
  const Var rest = substituted(block_of(a, late, late), rows_of(b, late) - matmul(coupling, known), options);
  return {is_forward() ? concatenate({known, rest}, -2) : concatenate({rest, known}, -2)};
}

// da = l^-T s l^-1, where the symmetric s has half of the lower triangle of l' dl (Murray, 2016).
Vars Cholesky::bprop(const Adjoint& g) {
  const Var& l = g.y();
  const Var product = lower_product(l, tril(g.dy()) * 0.5);
  const Var s = where(triangular_mask(l.graph(), l.size(-1), l.size(-1)), product, transpose(product));
  const Var da = substituted(l, transpose(substituted(l, s, {.transposed = true})), {.transposed = true});
  return {masked_matrices(da, g, l.rank() - 2)};
}

Vars Cholesky::lower(const Vars& inputs) {
  const Var& a = inputs[0];
  if (a.size(-1) <= 1) return {sqrt(a)};
  const auto [first, second] = halves_of(a.size(-1));
  const Var top = apply(Cholesky{}, block_of(a, first, first));
  const Var above = block_of(a, first, second);
  const Var side = substituted(top, above + 0.5 * (transpose(block_of(a, second, first)) - above));
  const Var bottom = apply(Cholesky{}, block_of(a, second, second) - matmul(transpose(side), side));
  return {from_blocks(top, full_like(side, 0), transpose(side), bottom)};
}

Types Lu::setup(const Types& inputs) {
  const Type& a = inputs[0];
  return {a, {DType::i64, a.shape.slice(0, a.rank() - 1)}, {a.dtype, batch_of(a.shape)}};
}

Vars Lu::lower(const Vars& inputs) {
  const Var& a = inputs[0];
  const Graph& graph = a.graph();
  if (a.size(-2) <= 1) {
    const Types types = setup({a.type()});
    return {a, broadcast_to(graph.constant(0, DType::i64), types[1].shape),
            broadcast_to(graph.constant(1, a.dtype()), types[2].shape)};
  }
  if (a.size(-1) == 1) return lu_of_column(a);
  const auto [first, second] = halves_of(a.size(-1));
  const Vars left = apply_all(Lu{}, slice(a, -1, first));
  const Var corner = rows_of(left[0], first);
  const Var below = rows_of(left[0], second);
  const Var right = reordered_rows(slice(a, -1, second), left[1]);
  const Var beside = substituted(corner, rows_of(right, first), {.unit_diagonal = true});
  const Vars rest = apply_all(Lu{}, rows_of(right, second) - matmul(below, beside));
  return {from_blocks(corner, beside, reordered_rows(below, rest[1]), rest[0]),
          concatenate({slice(left[1], -1, first), take_along_axis(slice(left[1], -1, second), -1, rest[1])}, -1),
          left[2] * rest[2]};
}

Tensor probe(Index size, DType dtype) {
  return generate({dtype, {size, 1}},
                  [](Index i) { return 1 + std::fmod(static_cast<double>(i + 1) * std::numbers::phi, 1); });
}

Types ErrorEstimate::setup(const Types& inputs) { return {{inputs[0].dtype, joined(batch_of(inputs[0].shape), {1})}}; }

Vars ErrorEstimate::lower(const Vars& inputs) {
  const Var& lu = inputs[0];
  const Var z = substituted(lu, lu.graph().constant(probe(lu.size(-1), lu.dtype())), {.lower = false});
  const Var half_way = substituted(lu, sign(z), {.lower = false, .transposed = true});
  const Var y = substituted(lu, half_way, {.transposed = true, .unit_diagonal = true});
  const Var of_l = maximum(max(tril(abs(lu * y), -1), -2), abs(select(y, -1, 0)));
  const Var of_u = max(triu(abs(lu * transpose(z))), -1);
  return {sum(of_l / sum(abs(z), -2) * of_u, -1, {.keep_axes = true})};
}

}  // namespace cotan::detail_
