#include <cotan/ops/cpu/matmul.hpp>
#include <cotan/ops/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

// A block of c lives in registers: 6 x 4 vectors of the 32 that AVX-512 has, or 6 x 2 of 16.
template <class T>
constexpr Index pitch = panel_columns(this_isa, sizeof(T));
template <class T>
constexpr int most_vectors = pitch<T> / width<T>;
constexpr int block_rows = 6;

/// Copies up to `pitch` columns of b into rows of whole vectors, padded with zeros. Its rows or else its columns are
/// contiguous.
template <class T>
[[gnu::flatten]] void pack_panel(const Strided<T> b, Index depth, Index columns, T* panel) {
  if (b.column_step == 1) {
    for (Index k = 0; k < depth; ++k) {
      sweep<T>(0, columns, [&](Index i, auto lanes) {
        Whole<T>::store(panel + k * pitch<T> + i, lanes.load(b.data + k * b.row_step + i));
      });
    }
    return;
  }
  for (Index column = 0; column < columns; column += width<T>) {
    sweep<T>(0, depth, [&](Index k, auto lanes) {
      Vector<T> square[width<T>];
#pragma GCC unroll 16
      for (Index i = 0; i < width<T>; ++i)
        square[i] = column + i < columns ? lanes.load(b.data + (column + i) * b.column_step + k) : Vector<T>(0);
      transpose_square<T>(square, std::make_index_sequence<width<T>>());
      for (Index i = 0; i < lanes.count; ++i) Whole<T>::store(panel + (k + i) * pitch<T> + column, square[i]);
    });
  }
}

/// The rows of b are whole vectors.
template <int Rows, int Vectors, class T>
void multiply_block(const Product<T>& p, Index first_row) {
  using V = Vector<T>;
  constexpr int count = Rows * Vectors;
  const Index row_step = p.a.row_step;
  const T* a = p.a.data + first_row * row_step;
  const T* b = p.b.data;
  V sums[count];
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) sums[i] = V(0);

  for (Index left = p.depth; left > 0; --left, a += p.a.column_step, b += p.b.row_step) {
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const V factor(a[r * row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        sums[r * Vectors + v] = xsimd::fma(factor, Whole<T>::load(b + v * width<T>), sums[r * Vectors + v]);
    }
  }

  const Index last_count = p.columns - (Vectors - 1) * width<T>;
#pragma GCC unroll 24
  for (int i = 0; i < count; ++i) {
    T* c = p.c + (first_row + i / Vectors) * p.c_row_step + i % Vectors * width<T>;
    const V sum = sums[i];
    const auto write = [&](auto lanes) { lanes.store(c, p.accumulate ? lanes.load(c) + sum : sum); };
    if (i % Vectors < Vectors - 1 || last_count == width<T>) {
      write(Whole<T>());
    } else {
      write(Partial<T>{last_count});
    }
  }
}

/// A product that is one panel wide and deep.
template <int Vectors, class T>
[[gnu::flatten]] void multiply_panel(const Product<T>& given) {
  if constexpr (Vectors > 1) {
    if (given.columns <= (Vectors - 1) * width<T>) return multiply_panel<Vectors - 1>(given);
  }
  const Product<T> p = given;  // which no store can change
  Index row = 0;
  // Two blocks of four rows are faster than one of six and one of two.
  for (; row + block_rows <= p.rows && row + 8 != p.rows; row += block_rows)
    multiply_block<block_rows, Vectors>(p, row);
  for (; row + 4 <= p.rows; row += 4) multiply_block<4, Vectors>(p, row);
  for (; row + 2 <= p.rows; row += 2) multiply_block<2, Vectors>(p, row);
  if (row < p.rows) multiply_block<1, Vectors>(p, row);
}

/// One row times one panel. Each of several chains sums a share of the depth, which hides the latency of adding.
template <int Vectors, class T>
void multiply_row_by_panel(const T* a, const T* panel, Index depth, Index columns, T* c) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * width<T>) return multiply_row_by_panel<Vectors - 1>(a, panel, depth, columns, c);
  }
  constexpr int chains = 4;
  Vector<T> sums[Vectors][chains];
#pragma GCC unroll 16
  for (int i = 0; i < Vectors * chains; ++i) sums[i / chains][i % chains] = Vector<T>(0);
  const auto add_term = [&](Index k, int chain) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      sums[v][chain] = xsimd::fma(Vector<T>(a[k]), Whole<T>::load(panel + k * pitch<T> + v * width<T>), sums[v][chain]);
  };
  Index k = 0;
  for (; k + chains <= depth; k += chains) {
#pragma GCC unroll 4
    for (int chain = 0; chain < chains; ++chain) add_term(k + chain, chain);
  }
  for (; k < depth; ++k) add_term(k, 0);
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    const Vector<T> sum = (sums[v][0] + sums[v][1]) + (sums[v][2] + sums[v][3]);
    const Index left = columns - v * width<T>;
    left >= width<T> ? Whole<T>::store(c + v * width<T>, sum) : Partial<T>{left}.store(c + v * width<T>, sum);
  }
}

/// Dot products of one row of a with `Count` columns of b, all of which are contiguous.
template <int Count, class T>
void dot_products(const Product<T>& p, Index row, Index column) {
  const T* a = p.a.data + row * p.a.row_step;
  const T* b = p.b.data + column * p.b.column_step;
  Vector<T> sums[Count];
  for (int i = 0; i < Count; ++i) sums[i] = Vector<T>(0);
  sweep<T>(0, p.depth, [&](Index k, auto lanes) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i)
      sums[i] = xsimd::fma(lanes.load(a + k), lanes.load(b + i * p.b.column_step + k), sums[i]);
  });
  T* c = p.c + row * p.c_row_step + column;
  for (int i = 0; i < Count; ++i) c[i] = sum_of_lanes(sums[i]) + (p.accumulate ? c[i] : 0);
}

/// For a few rows, as in inference, transposing b into panels would cost more than the whole product.
template <class T>
[[gnu::flatten]] void multiply_by_dots(const Product<T> p) {
  constexpr int together = 8;
  for (Index column = 0; column < p.columns; column += column + together <= p.columns ? together : 1) {
    for (Index row = 0; row < p.rows; ++row)
      column + together <= p.columns ? dot_products<together>(p, row, column) : dot_products<1>(p, row, column);
  }
}

template <class T>
void multiply(const Product<T>& whole, T* panel);

/// c' = b' a'. For a transposed a and few columns, as in the gradient of a narrow layer's weights, this fills the
/// vectors with the rows.
template <class T>
void multiply_transposed(const Product<T>& p, T* panel) {
  T tile[pitch<T> / 2 * pitch<T>];
  for (Index first = 0; first < p.rows; first += pitch<T>) {
    const Index count = smaller(pitch<T>, p.rows - first);
    multiply<T>({p.columns,
                 count,
                 p.depth,
                 {p.b.data, p.b.column_step, p.b.row_step},
                 {p.a.data + first, p.a.column_step, 1},
                 tile,
                 pitch<T>},
                panel);
    for (Index row = 0; row < count; ++row) {
      T* c = p.c + (first + row) * p.c_row_step;
      for (Index i = 0; i < p.columns; ++i) c[i] = tile[i * pitch<T> + row] + (p.accumulate ? c[i] : 0);
    }
  }
}

template <class T>
void multiply(const Product<T>& whole, T* panel) {
  const bool is_narrow = whole.columns <= pitch<T> / 2 && whole.rows >= 2 * whole.columns && whole.depth >= 64;
  if (is_narrow && !whole.packed && whole.a.row_step == 1) return multiply_transposed(whole, panel);
  const bool few_rows = whole.rows <= smaller(8, whole.depth / 8);
  if (few_rows && !whole.packed && whole.a.column_step == 1 && whole.b.row_step == 1) return multiply_by_dots(whole);
  static_assert(pitch<T> * sizeof(T) <= panel_row_bytes);
  // Short rows are read where they are, since they do not fight over the sets of the cache.
  const bool in_place =
      whole.b.column_step == 1 && whole.b.row_step * smaller(whole.depth, panel_depth) * Index{sizeof(T)} <= 32 << 10;
  Product<T> part = whole;
  for (Index k = 0; k < whole.depth; k += panel_depth) {
    part.depth = smaller(panel_depth, whole.depth - k);
    part.a.data = whole.a.data + k * whole.a.column_step;
    part.accumulate = whole.accumulate || k > 0;
    for (Index column = 0; column < whole.columns; column += pitch<T>) {
      part.columns = smaller(pitch<T>, whole.columns - column);
      part.c = whole.c + column;
      if (whole.packed) {
        part.b = {whole.b.data + column * whole.depth + k * pitch<T>, pitch<T>, 1};
      } else {
        part.b = {whole.b.data + k * whole.b.row_step + column * whole.b.column_step, whole.b.row_step,
                  whole.b.column_step};
        if (!in_place || part.columns % width<T> != 0) {
          pack_panel(part.b, part.depth, part.columns, panel);
          part.b = {panel, pitch<T>, 1};
        }
      }
      multiply_panel<most_vectors<T>>(part);
    }
  }
}

}  // namespace

template <Isa, class T>
Gemm<T> gemm() {
  return multiply<T>;
}

template <Isa, class T>
void pack(Strided<T> b, Index depth, Index columns, Index first, Index last, T* packed) {
  for (Index column = first * pitch<T>; column < last * pitch<T>; column += pitch<T>) {
    pack_panel<T>({b.data + column * b.column_step, b.row_step, b.column_step}, depth,
                  smaller(pitch<T>, columns - column), packed + column * depth);
  }
}

template <Isa, class T>
[[gnu::flatten]] void multiply_row(const T* a, const T* packed, Index depth, Index columns, T* c) {
  for (Index column = 0; column < columns; column += pitch<T>)
    multiply_row_by_panel<most_vectors<T>>(a, packed + column * depth, depth, columns - column, c + column);
}

template void multiply_row<this_isa>(const float*, const float*, Index, Index, float*);
template void multiply_row<this_isa>(const double*, const double*, Index, Index, double*);
template void pack<this_isa>(Strided<float>, Index, Index, Index, Index, float*);
template void pack<this_isa>(Strided<double>, Index, Index, Index, Index, double*);
template Gemm<float> gemm<this_isa, float>();
template Gemm<double> gemm<this_isa, double>();

}  // namespace cotan::cpu
