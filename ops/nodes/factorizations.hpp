// The ops behind linear_algebra.hpp. Each lowers to itself on the halves of its matrix, joined by matrix products. So a
// back end needs kernels only for small matrices, or none, and most of a large one's work is in products.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/linear_algebra.hpp>

namespace cotan::detail_ {

/// Halves are cut at a multiple of this, and the CPU has kernels up to it.
inline constexpr Index small_matrix = 16;

/// The axes before a matrix's own two.
inline Shape batch_of(const Shape& shape) { return shape.slice(0, shape.size() - 2); }

/// For an op whose first input is a batch of matrices, and all of whose operands start with that batch.
inline AxisRules batch_axes(const Types& in, const Types& out) { return leading_axes(in[0].rank() - 2, in, out); }

/// What the ops that solve a system share. Their inputs are the matrices and the right-hand sides, which broadcast.
struct SystemOp {
  static Types setup(const Types& inputs);
  static AxisRules axes(const Types& in, const Types& out);
  /// Both gradients, from the solution for dy of the transposed system.
  static Vars gradients_from(const Adjoint& g, const Var& db, bool transposed);
  bool operator==(const SystemOp&) const = default;
};

struct TriangularSolve : SystemOp {
  TriangularOptions options;

  /// Whether the first unknown is found first.
  bool is_forward() const { return options.lower != options.transposed; }

  static std::string name() { return "solve_triangular"; }
  Vars bprop(const Adjoint& g) const;
  Vars lower(const Vars& inputs) const;
  Vars batched(const Stacks& s) const { return {apply(*this, aligned_input(s, 0), aligned_input(s, 1))}; }
  bool operator==(const TriangularSolve&) const = default;
};

/// Of the symmetric part of its input.
struct Cholesky {
  static std::string name() { return "cholesky"; }
  static Types setup(const Types& inputs) { return inputs; }
  static Vars bprop(const Adjoint& g);
  static Vars lower(const Vars& inputs);
  static AxisRules axes(const Types& in, const Types& out) { return batch_axes(in, out); }
  Vars batched(const Stacks& s) const { return {apply(*this, s.x())}; }
  bool operator==(const Cholesky&) const = default;
};

/// a[order] = l u, for a matrix that is square or tall. Outputs: l below the diagonal, without its ones, and u from
/// there on; the i64 order of the rows; and that permutation's sign. It has no gradient: its readers have theirs.
struct Lu {
  static std::string name() { return "lu"; }
  static Types setup(const Types& inputs);
  static Vars lower(const Vars& inputs);
  static AxisRules axes(const Types& in, const Types& out) { return batch_axes(in, out); }
  Vars batched(const Stacks& s) const { return apply_all(*this, s.x()); }
  bool operator==(const Lu&) const = default;
};

/// [size, 1]: a right-hand side with no pattern, so that its solution shows a matrix's weakest direction.
Tensor probe(Index size, DType dtype);

/// From `Lu`'s factors to [..., 1]: how far their rounding moves a solution, relative to its size and in epsilons. For
/// a singular matrix that comes to a half or more. Pivots alone cannot tell: a rounded one is seldom 0, and may be
/// large.
///
/// It solves u z = q, where q is the probe. The gradient of sum |z| in element (i, j) of l u is -y[i] z[j], where
/// (l u)' y = sign(z). Step k of the elimination has rounded l[i, k] u[k, j] into that element. The estimate adds up
/// the largest such term of each step.
struct ErrorEstimate {
  static std::string name() { return "test for a singular matrix"; }
  static Types setup(const Types& inputs);
  static Vars lower(const Vars& inputs);
  static AxisRules axes(const Types& in, const Types& out) { return batch_axes(in, out); }
  bool operator==(const ErrorEstimate&) const = default;
};

/// x[order] for each matrix of a batch, to which the orders broadcast, or with `undo` the matrix that this gives x for.
Var reordered_rows(const Var& x, const Var& order, bool undo = false);

}  // namespace cotan::detail_
