#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/gradient/masks.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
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
  const Var is_spoilt = stack({max(cast(~sound, x.dtype()), -1, {.keep_axes = true})}, -1);
  return x * apply(detail_::Map::of<functors::Sqrt>("NaN for a singular matrix"), 1 - 2 * is_spoilt);
}

/// Whether an estimate of the relative error, in epsilons, leaves a result any meaning.
Var is_bearable(const Var& error) { return error * epsilon_of(error.dtype()) < 0.125; }

/// [..., 1]: as ErrorEstimate, for a Cholesky factor. That is 1 over the least eigenvalue of a, when a is scaled to a
/// unit diagonal, and a step of inverse iteration comes near it.
Var cholesky_error(const Var& a, const Var& l) {
  const Var scales = stack({sqrt(diagonal(a))}, -1);
  const Var probe = l.graph().constant(detail_::probe(l.size(-1), l.dtype()));
  const Var weakest = scales * apply(TriangularSolve{{}, {.transposed = true}}, l, probe);
  return sum(square(apply(TriangularSolve{}, l, scales * weakest)), -2) / sum(square(weakest), -2);
}

/// [..., n, 1]: for each row, a power of 2 near the sum of its sizes, so that dividing by it rounds nothing.
Var row_scales(const Var& a) {
  const double range = a.dtype() == DType::f64 ? 0x1p960 : 0x1p96;
  const Var size = clip(sum(abs(a), -1, {.keep_axes = true}), 1 / range, range);
  const Var lifted = size * (1 / epsilon_of(a.dtype()) + 1);  // Rump's way to the first bit
  return lifted - lifted * (1 - epsilon_of(a.dtype()) / 2);
}

/// Those of `Lu`, for a matrix whose rows are divided by `scales`. Otherwise a row could give the pivot only because
/// of its unit. Each op that needs the factors asks for them, and compiling merges the equal nodes.
struct Factors {
  explicit Factors(const Var& a) : scales(row_scales(a)), outputs(apply_all(detail_::Lu{}, a / scales)) {}

  /// NaN for a singular matrix.
  Var checked_lu() const { return nan_unless(is_bearable(apply(detail_::ErrorEstimate{}, outputs[0])), outputs[0]); }
  const Var& order() const { return outputs[1]; }
  /// [..., 2 n + 1]: the numbers whose product is the determinant.
  Var terms(const Var& lu) const {
    return concatenate({diagonal(lu), select(scales, -1, 0), stack({outputs[2]}, -1)}, -1);
  }

  Var scales;
  Vars outputs;
};

struct Solve : detail_::SystemOp {
  bool transposed = false;

  static std::string name() { return "solve"; }

  Vars lower(const Vars& inputs) const {
    const Var b = broadcast_to(inputs[1], setup(types_of(inputs))[0].shape);
    if (b.size(-2) == 0) return {b};
    const Factors factors(inputs[0]);
    const Var lu = factors.checked_lu();
    const auto by_l = [&](const Var& x) { return apply(TriangularSolve{{}, {true, transposed, true}}, lu, x); };
    const auto by_u = [&](const Var& x) { return apply(TriangularSolve{{}, {false, transposed, false}}, lu, x); };
    if (transposed) return {detail_::reordered_rows(by_l(by_u(b)), factors.order(), /*undo=*/true) / factors.scales};
    return {by_u(by_l(detail_::reordered_rows(b / factors.scales, factors.order())))};
  }

  Vars bprop(const Adjoint& g) const {
    return gradients_from(g, apply(Solve{{}, !transposed}, g.x(), g.dy()), transposed);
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
    const Var& a = inputs[0];
    if (a.size(-1) == 0) return {broadcast_to(a.graph().constant(logarithm ? 0 : 1, a.dtype()), batch_of(a.shape()))};
    const Factors factors(a);
    const Var terms = factors.terms(logarithm ? factors.checked_lu() : factors.outputs[0]);
    const Var size = sum(log(abs(terms)), -1);
    if (logarithm) return {size};
    const auto product_of = [](const Var& x) { return select(detail_::product_along(x, -1), -1, 0); };
    const Var product = product_of(terms);  // which is more exact, unless a part of it has left the range
    return {where(is_finite(product) & not_equal(product, 0), product, product_of(sign(terms)) * exp(size))};
  }

  Vars bprop(const Adjoint& g) const {
    const Var scale = logarithm ? g.dy() : g.dy() * g.y();
    const Var da = reshape(scale, joined(scale.shape(), {1, 1})) * transpose(inverse_of(g.x()));
    return {detail_::masked_matrices(da, g, scale.rank())};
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
  return cast(a.size(-1) == 0 ? l : nan_unless(is_bearable(cholesky_error(wide, l)), l), a.dtype());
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
