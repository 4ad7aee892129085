#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/factorizations.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

/// Each lane takes a column. With several vectors of them, no sum waits for its own last term.
template <int Vectors, class T>
void substitute_columns(Substitution system, const T* a, const T* b, T* x, auto lanes) {
  Vector<T> known[detail_::small_matrix][Vectors];
  const Index step = system.direction * system.column_step;
  for (Index i = 0, row = system.first; i < system.size; ++i, row += system.direction) {
    const T* coefficient = a + row * system.row_step + system.first * system.column_step;
    Vector<T> rest[Vectors];
    for (int v = 0; v < Vectors; ++v) rest[v] = lanes.load(b + row * system.columns + v * width<T>);
    for (Index j = 0; j < i; ++j, coefficient += step) {
      for (int v = 0; v < Vectors; ++v) rest[v] = fnma(Vector<T>(*coefficient), known[j][v], rest[v]);
    }
    for (int v = 0; v < Vectors; ++v) {
      known[i][v] = system.unit_diagonal ? rest[v] : rest[v] / Vector<T>(*coefficient);
      lanes.store(x + row * system.columns + v * width<T>, known[i][v]);
    }
  }
}

/// A small square matrix in each lane.
template <class T>
struct LaneMatrices {
  LaneMatrices(const T* from, Index count, Index size) : n(size) {
    read_across(from, n * n, count, n * n, [&](Index i, Index, Vector<T> value) { elements[i] = value; });
  }

  Vector<T>& operator()(Index row, Index column) { return elements[row * n + column]; }

  Index n;
  Vector<T> elements[detail_::small_matrix * detail_::small_matrix];
};

/// Brings each lane's largest element of column k, from row k on, to that row. It returns where that was.
template <class T>
Vector<T> bring_pivots_up(LaneMatrices<T>& a, Vector<T>* order, Index k) {
  Vector<T> largest = abs(a(k, k));
  Vector<T> place(static_cast<T>(k));
  for (Index row = k + 1; row < a.n; ++row) {
    const auto is_larger = abs(a(row, k)) > largest;
    largest = select(is_larger, abs(a(row, k)), largest);
    place = select(is_larger, Vector<T>(static_cast<T>(row)), place);
  }
  for (Index row = k + 1; row < a.n; ++row) {
    const auto exchange = [is_there = place == Vector<T>(static_cast<T>(row))](Vector<T>& upper, Vector<T>& lower) {
      const Vector<T> old = upper;
      upper = select(is_there, lower, old);
      lower = select(is_there, old, lower);
    };
    exchange(order[k], order[row]);
    for (Index j = 0; j < a.n; ++j) exchange(a(k, j), a(row, j));
  }
  return place;
}

/// It returns the signs of the orders.
template <class T>
Vector<T> eliminate(LaneMatrices<T>& a, Vector<T>* order) {
  Vector<T> sign(1);
  for (Index k = 0; k < a.n; ++k) order[k] = Vector<T>(static_cast<T>(k));
  for (Index k = 0; k + 1 < a.n; ++k) {
    sign = select(bring_pivots_up(a, order, k) == Vector<T>(static_cast<T>(k)), sign, -sign);
    const Vector<T> pivot = select(a(k, k) == Vector<T>(0), Vector<T>(1), a(k, k));
    for (Index row = k + 1; row < a.n; ++row) {
      const Vector<T> factor = a(row, k) /= pivot;
      for (Index j = k + 1; j < a.n; ++j) a(row, j) = fnma(factor, a(k, j), a(row, j));
    }
  }
  return sign;
}

/// See ErrorEstimate. A NaN that a maximum loses is in z or y too.
template <class T>
Vector<T> error_of(LaneMatrices<T>& lu, const T* probe) {
  Vector<T> z[detail_::small_matrix];
  Vector<T> y[detail_::small_matrix];
  Vector<T> of_u[detail_::small_matrix];
  Vector<T> size(0);
  for (Index k = lu.n - 1; k >= 0; --k) {
    Vector<T> rest(probe[k]);
    of_u[k] = Vector<T>(0);
    for (Index j = k + 1; j < lu.n; ++j) {
      rest = fnma(lu(k, j), z[j], rest);
      of_u[k] = max(of_u[k], abs(lu(k, j) * z[j]));
    }
    of_u[k] = max(of_u[k], abs(rest));
    z[k] = rest / lu(k, k);
    size += abs(z[k]);
  }
  for (Index k = 0; k < lu.n; ++k) {
    y[k] = functors::Sign()(z[k]);
    for (Index i = 0; i < k; ++i) y[k] = fnma(lu(i, k), y[i], y[k]);
    y[k] /= lu(k, k);
  }
  Vector<T> error(0);
  for (Index k = lu.n - 1; k >= 0; --k) {
    Vector<T> of_l(0);
    for (Index i = k + 1; i < lu.n; ++i) {
      y[k] = fnma(lu(i, k), y[i], y[k]);
      of_l = max(of_l, abs(lu(i, k) * y[i]));
    }
    error += functors::Maximum()(abs(y[k]), of_l) / size * of_u[k];
  }
  return error;
}

}  // namespace

template <Isa, class T>
[[gnu::flatten]] void factor_lu_in_lanes(Index count, Index n, const T* a, T* lu, Index* order, T* sign) {
  for (Index first = 0; first < count; first += width<T>) {
    const Index some = smaller(width<T>, count - first);
    LaneMatrices<T> matrices(a + first * n * n, some, n);
    Vector<T> rows[detail_::small_matrix];
    store_first(sign + first, eliminate(matrices, rows), some);
    write_across(matrices.elements, n * n, some, lu + first * n * n);
    for (Index lane = 0; lane < some; ++lane) {
      for (Index i = 0; i < n; ++i) order[(first + lane) * n + i] = static_cast<Index>(rows[i].data[lane]);
    }
  }
}

template <Isa, class T>
[[gnu::flatten]] void estimate_errors(Index count, Index n, const T* probe, const T* lu, T* errors) {
  for (Index first = 0; first < count; first += width<T>) {
    const Index some = smaller(width<T>, count - first);
    LaneMatrices<T> factors(lu + first * n * n, some, n);
    store_first(errors + first, error_of(factors, probe), some);
  }
}

template <Isa, class T>
void substitute(const Substitution& system, Index count, const T* a, const T* b, T* x) {
  constexpr int together = 4;
  for (Index i = 0; i < count; ++i) {
    const T* matrix = a + i * system.size * system.size;
    const Index start = i * system.size * system.columns;
    const Index end = start + system.columns;
    Index column = start;
    for (; column + together * width<T> <= end; column += together * width<T>)
      substitute_columns<together>(system, matrix, b + column, x + column, Whole<T>());
    sweep<T>(column, end, [&](Index at, auto lanes) { substitute_columns<1>(system, matrix, b + at, x + at, lanes); });
  }
}

template void factor_lu_in_lanes<this_isa>(Index, Index, const float*, float*, Index*, float*);
template void factor_lu_in_lanes<this_isa>(Index, Index, const double*, double*, Index*, double*);
template void estimate_errors<this_isa>(Index, Index, const float*, const float*, float*);
template void estimate_errors<this_isa>(Index, Index, const double*, const double*, double*);
template void substitute<this_isa>(const Substitution&, Index, const float*, const float*, float*);
template void substitute<this_isa>(const Substitution&, Index, const double*, const double*, double*);

}  // namespace cotan::cpu
