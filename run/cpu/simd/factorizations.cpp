#include <cotan/run/cpu/factorizations.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

/// Each lane takes a column. With several vectors of them, no sum waits for its own last term.
template <int Vectors, class T>
void substitute_columns(const Substitution& system, const T* a, const T* b, T* x, auto lanes) {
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

}  // namespace

template <Isa, class T>
void substitute(const Substitution& given, Index count, const T* a, const T* b, T* x) {
  constexpr int together = 4;
  const Substitution system = given;  // which no store can change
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

template void substitute<this_isa>(const Substitution&, Index, const float*, const float*, float*);
template void substitute<this_isa>(const Substitution&, Index, const double*, const double*, double*);

}  // namespace cotan::cpu
