#include <cotan/ops/cpu/matmul.hpp>
#include <cotan/ops/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

// A block of c lives in registers: 6 x 4 vectors of the 32 that AVX-512 has, or 6 x 2 of 16.
template <class T>
constexpr int most_vectors = sizeof(Vector<T>) == 64 ? 4 : 2;
constexpr int block_rows = 6;

/// Copies b into rows of `Vectors` whole vectors, padded with zeros. Its rows or else its columns are contiguous.
template <int Vectors, class T>
void pack(const Product<T>& p, T* panel) {
  constexpr Index pitch = Vectors * width<T>;
  const Strided<T> b = p.b;
  if (b.column_step == 1) {
    for (Index k = 0; k < p.depth; ++k) {
      sweep<T>(0, p.columns, [&](Index i, auto lanes) {
        Whole<T>::store(panel + k * pitch + i, lanes.load(b.data + k * b.row_step + i));
      });
    }
    return;
  }
  for (Index column = 0; column < p.columns; column += width<T>) {
    sweep<T>(0, p.depth, [&](Index k, auto lanes) {
      Vector<T> square[width<T>];
#pragma GCC unroll 16
      for (Index i = 0; i < width<T>; ++i)
        square[i] = column + i < p.columns ? lanes.load(b.data + (column + i) * b.column_step + k) : Vector<T>(0);
      transpose_square<T>(square, std::make_index_sequence<width<T>>());
      for (Index i = 0; i < lanes.count; ++i) Whole<T>::store(panel + (k + i) * pitch + column, square[i]);
    });
  }
}

template <int Rows, int Vectors, class T>
void multiply_block(const Product<T>& p, Index first_row, const T* panel) {
  using V = Vector<T>;
  const Index row_step = p.a.row_step;
  const T* a = p.a.data + first_row * row_step;
  V sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = V(0);

  for (Index k = 0; k < p.depth; ++k, a += p.a.column_step, panel += Vectors * width<T>) {
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const V factor(a[r * row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        sums[r][v] = xsimd::fma(factor, Whole<T>::load(panel + v * width<T>), sums[r][v]);
    }
  }

  const Index last_count = p.columns - (Vectors - 1) * width<T>;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    T* c = p.c + (first_row + i / Vectors) * p.c_row_step + i % Vectors * width<T>;
    const V sum = sums[i / Vectors][i % Vectors];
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
[[gnu::flatten]] void multiply_panel(const Product<T> p, T* panel) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * width<T>) return multiply_panel<Vectors - 1>(p, panel);
  }
  pack<Vectors>(p, panel);
  Index row = 0;
  for (; row + block_rows <= p.rows; row += block_rows) multiply_block<block_rows, Vectors>(p, row, panel);
  for (; row + 2 <= p.rows; row += 2) multiply_block<2, Vectors>(p, row, panel);
  if (row < p.rows) multiply_block<1, Vectors>(p, row, panel);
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
void multiply(const Product<T>& whole, T* panel) {
  const bool few_rows = whole.rows <= smaller(8, whole.depth / 8);
  if (few_rows && whole.a.column_step == 1 && whole.b.row_step == 1) return multiply_by_dots(whole);
  constexpr Index panel_columns = most_vectors<T> * width<T>;
  static_assert(panel_columns * sizeof(T) <= panel_row_bytes);
  for (Index k = 0; k < whole.depth; k += panel_depth) {
    for (Index column = 0; column < whole.columns; column += panel_columns) {
      Product<T> part = whole;
      part.columns = smaller(panel_columns, whole.columns - column);
      part.depth = smaller(panel_depth, whole.depth - k);
      part.a.data += k * whole.a.column_step;
      part.b.data += k * whole.b.row_step + column * whole.b.column_step;
      part.c += column;
      part.accumulate = whole.accumulate || k > 0;
      multiply_panel<most_vectors<T>>(part, panel);
    }
  }
}

}  // namespace

template <Isa, class T>
Gemm<T> gemm() {
  return multiply<T>;
}

template Gemm<float> gemm<this_isa, float>();
template Gemm<double> gemm<this_isa, double>();

}  // namespace cotan::cpu
