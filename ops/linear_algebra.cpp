#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/factorizations.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {
namespace {

using detail_::batch_of;
using detail_::TriangularSolve;

double epsilon_of(DType dtype) { return dtype == DType::f64 ? 0x1p-52 : 0x1p-23; }

/// The matrices in the dtype that they are computed in.
Var square_matrices(const char* name, const Var& a) {
  detail_::checked(name, {a}, [&] {
    require_floating({a.type()});
    require(a.rank() >= 2 && a.size(-2) == a.size(-1), "needs square matrices in the last two axes");
  });
  return cast(a, compute_dtype(a.dtype()));
}

/// NaN in each matrix of x for which a flag of sound[..., flags] is false. Unlike `where`, it spoils the gradient too.
Var nan_unless(const Var& sound, const Var& x) {
  if (sound.size(-1) == 0) return x;
  const Var factor = max(where(sound, x.graph().constant(1, x.dtype()), std::nan("")), -1);
  return x * reshape(factor, joined(factor.shape(), {1, 1}));
}

struct Factors {
  Var lu, order;
};

/// They are NaN for a singular matrix. Each op that needs them asks for them, and compiling merges the equal nodes.
Factors factors_of(const Var& a) {
  const Vars factors = apply_all(detail_::Lu{}, a);
  if (a.size(-1) == 0) return {factors[0], factors[1]};
  const Var error = apply(detail_::ErrorEstimate{}, factors[0]) * epsilon_of(a.dtype());
  return {nan_unless(error < 0.125, factors[0]), factors[1]};
}

struct Solve : detail_::SystemOp {
  bool transposed = false;

  static std::string name() { return "solve"; }

  Vars lower(const Vars& inputs) const {
    const Factors factors = factors_of(inputs[0]);
    const Var b = broadcast_to(inputs[1], setup(types_of(inputs))[0].shape);
    const auto by_l = [&](const Var& x) { return apply(TriangularSolve{{}, {true, transposed, true}}, factors.lu, x); };
    const auto by_u = [&](const Var& x) {
      return apply(TriangularSolve{{}, {false, transposed, false}}, factors.lu, x);
    };
    if (transposed) return {detail_::reordered_rows(by_l(by_u(b)), factors.order, /*undo=*/true)};
    return {by_u(by_l(detail_::reordered_rows(b, factors.order)))};
  }

  Vars bprop(const Adjoint& g) const {
    const Var db = apply(Solve{{}, !transposed}, g.x(), g.dy());
    return {matrix_gradient(g, db, transposed), sum_to(db, g.x(1).shape())};
  }

  Vars batched(const Stacks& s) const {
    return {apply(*this, detail_::aligned_input(s, 0), detail_::aligned_input(s, 1))};
  }
  bool operator==(const Solve&) const = default;
};

Var inverse_of(const Var& a) { return apply(Solve{}, a, eye(a.graph(), a.size(-1), a.dtype())); }

struct Determinant {
  bool logarithm;

  std::string name() const { return logarithm ? "log_determinant" : "determinant"; }
  static Types setup(const Types& inputs) { return {{inputs[0].dtype, batch_of(inputs[0].shape)}}; }

  Vars lower(const Vars& inputs) const {
    if (logarithm) return {sum(log(abs(diagonal(factors_of(inputs[0]).lu))), -1)};
    const Vars factors = apply_all(detail_::Lu{}, inputs[0]);
    const Var sign = reshape(factors[2], joined(factors[2].shape(), {1}));
    return {select(detail_::product_along(concatenate({diagonal(factors[0]), sign}, -1), -1), -1, 0)};
  }

  Vars bprop(const Adjoint& g) const {
    const Var scale = logarithm ? g.dy() : g.dy() * g.y();
    return {reshape(scale, joined(scale.shape(), {1, 1})) * transpose(inverse_of(g.x()))};
  }

  static AxisRules axes(const Types& in, const Types& out) { return detail_::batch_axes(in, out); }
  Vars batched(const Stacks& s) const { return {apply(*this, s.x())}; }
  bool operator==(const Determinant&) const = default;
};

/// Checks a system, and gives `solver` its matrices and its right-hand sides as matrices too.
Var solution(const char* name, const Vars& system, const std::function<Var(const Var& a, const Var& b)>& solver) {
  const Var a = square_matrices(name, system[0]);
  const Var& given = system[1];
  const Var b = given.rank() == 1 ? reshape(given, {given.size(), 1}) : given;
  detail_::checked(name, system, [&] {
    require_same_dtype(types_of(system));
    require(b.rank() >= 2 && b.size(-2) == a.size(-1), "b must be [..., ", a.size(-1), ", columns] or [", a.size(-1),
            "]");
    broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()));
  });
  const Var x = cast(solver(a, cast(b, a.dtype())), b.dtype());
  return given.rank() == 1 ? select(x, -1, 0) : x;
}

}  // namespace

Var solve(const Term& a, const Term& b) {
  return solution("solve", Term::resolve({a, b}),
                  [](const Var& matrix, const Var& sides) { return apply(Solve{}, matrix, sides); });
}

Var solve_triangular(const Term& a, const Term& b, const TriangularOptions& options) {
  return solution("solve_triangular", Term::resolve({a, b}), [&](const Var& matrix, const Var& sides) {
    const Var x = apply(TriangularSolve{{}, options}, matrix, sides);
    return options.unit_diagonal ? x : nan_unless(abs(diagonal(matrix)) > 0, x);
  });
}

Var cholesky(const Operand& a) {
  const Var wide = square_matrices("cholesky", a);
  const Var l = apply(detail_::Cholesky{}, wide);
  return cast(nan_unless(square(diagonal(l)) > 4 * epsilon_of(wide.dtype()) * diagonal(wide), l), a.dtype());
}

Var inverse(const Operand& a) { return cast(inverse_of(square_matrices("inverse", a)), a.dtype()); }

Var log_determinant(const Operand& a) {
  return cast(apply(Determinant{/*logarithm=*/true}, square_matrices("log_determinant", a)), a.dtype());
}

Var determinant(const Operand& a) {
  return cast(apply(Determinant{/*logarithm=*/false}, square_matrices("determinant", a)), a.dtype());
}

Var eye(const Graph& graph, Index size, DType dtype, Line line) {
  graph.visit(line);
  graph.require(size >= 0, "eye: the size is ", size);
  const Var positions = arange(graph, size);
  return cast(equal(reshape(positions, {size, 1}), positions), dtype);
}

Var diagonal(const Operand& a, Index offset) {
  detail_::checked("diagonal", {a}, [&] { require(a.rank() >= 2, "needs at least two axes"); });
  const Index rows = a.size(-2);
  const Index columns = a.size(-1);
  const Index row = -std::clamp<Index>(offset, -rows, 0);
  const Index column = std::clamp<Index>(offset, 0, columns);
  const Index start = row * columns + column;
  const Index stop = start + std::min(rows - row, columns - column) * (columns + 1);
  return slice(reshape(a, joined(batch_of(a.shape()), {rows * columns})), -1, {start, stop, columns + 1});
}

Var trace(const Operand& a) {
  detail_::checked("trace", {a}, [&] { require(a.rank() >= 2, "needs at least two axes"); });
  return sum(diagonal(a), -1);
}

Var cross(const Term& a, const Term& b) {
  const Vars both = Term::resolve({a, b});
  detail_::checked("cross", both, [&] {
    require_same_dtype(types_of(both));
    for (const Var& x : both) require(x.rank() > 0 && x.size(-1) == 3, "the last axis must have size 3");
    broadcast_shapes(types_of(both));
  });
  const Vars u = split_evenly(both[0], -1, 3);
  const Vars v = split_evenly(both[1], -1, 3);
  return concatenate({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, -1);
}

}  // namespace cotan
