// Linear algebra on the matrices in the last two axes. The axes before those are a batch, and broadcast.
//
// A matrix that has no answer gives NaN in all of its result and its gradient, and leaves the others of the batch
// alone. That includes one that is singular to working precision: where rounding alone could change a solution by an
// eighth of its size, or a solution is out of range.
#pragma once

#include <cotan/ops/elementwise.hpp>

namespace cotan {

/// x of a x = b, for a[..., n, n] and b[..., n, k] or b[n], by elimination with scaled partial pivoting. Several calls
/// with one `a`, and their gradients, factor it once.
Var solve(const Term& a, const Term& b);

struct TriangularOptions {
  /// Which triangle of a is read.
  bool lower = true;
  /// Whether the system is a' x = b.
  bool transposed = false;
  /// Whether the diagonal is taken to be ones, and is not read.
  bool unit_diagonal = false;

  bool operator==(const TriangularOptions&) const = default;
};

/// The same for a triangular matrix, by substitution. Only a zero on its diagonal makes it singular.
Var solve_triangular(const Term& a, const Term& b, const TriangularOptions& options = {});

/// The lower triangular l with l l' = a, for a positive definite a. As in JAX, it factors (a + a') / 2, so both
/// triangles must be filled, and the gradient is symmetric.
Var cholesky(const Operand& a);

Var inverse(const Operand& a);

/// The logarithm of the determinant's absolute value. The determinant itself may be out of range.
Var log_determinant(const Operand& a);
/// That of a singular matrix is 0, or as near as rounding leaves it. Only its gradient is NaN.
Var determinant(const Operand& a);

/// The identity matrix.
Var eye(const Graph& graph, Index size, DType dtype = DType::f32, Line line = Line::current());

/// [..., n]: the diagonal that is so many columns to the right of the main one. The matrices need not be square.
Var diagonal(const Operand& a, Index offset = 0);
Var trace(const Operand& a);

/// The cross product of vectors along the last axis, which has size 3.
Var cross(const Term& a, const Term& b);

}  // namespace cotan
