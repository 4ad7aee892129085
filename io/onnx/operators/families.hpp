// The families of operators, each in a file of its name, and what they share.
#pragma once

#include <cotan/io/onnx/operators.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan::detail_::operators {

using N = const OnnxNode&;
using V = const Var&;

inline bool is_integer(V x) { return x.dtype() == DType::i64; }

/// Where ONNX has no exact meaning for integers or bools, they go through ops for floats as f64.
inline Var as_float(const Operand& x) { return is_floating(x.dtype()) ? Var(x) : cast(x, DType::f64); }

/// For sums and products on the way to a result, which a 16-bit float may not hold.
inline Var widened(V x) { return cast(x, compute_dtype(x.dtype())); }

/// Clipped to [0, 1], with no gradient at the bounds, as PyTorch's hard activations have it.
inline Var saturated(V x) { return where(x <= 0, 0, where(x >= 1, 1, x)); }
inline Var softsign(V x) { return x / (1 + abs(x)); }
inline Var thresholded(V x, double alpha) { return where(x > alpha, x, 0); }

/// As `matmul`, and exact for integers.
Var matrix_product(V a, V b);

inline int axis_of(N n, Index fallback) {
  return static_cast<int>(resolve_axes({n.integer("axis", fallback)}, n.x().rank())[0]);
}

/// A list of positions is made at import, so a few bytes of a file must not ask for a huge one.
inline Index listable(Index count) {
  require(count <= Index{1} << 26, "it would list ", count, " positions, and the limit is 2^26");
  return count;
}
inline void check_listable(const Shape& shape) { std::ranges::for_each(shape, listable); }

/// 0, 1, ... along one axis of this rank, ready to broadcast.
inline Var positions_along(const Graph& graph, int rank, Index axis, Index count) {
  Shape shape = Shape::filled(rank, 1);
  shape[axis] = listable(count);
  return reshape(arange(graph, count), shape);
}

OnnxOperators elementwise();
OnnxOperators reductions();
OnnxOperators shapes();
OnnxOperators indexing();
OnnxOperators layers();
OnnxOperators einsum();
OnnxOperators resize();
OnnxOperators signals();
OnnxOperators recurrent();
OnnxOperators control();

}  // namespace cotan::detail_::operators
