#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/simd/product.hpp>

namespace cotan::cpu {
namespace {

/// One row times one panel. The results fill `Vectors` vectors, or all but a part of the last.
template <int Vectors, bool Rectified, class T>
void multiply_row_by_panel(const T* a, const T* panel, Index across, Index depth, Index columns, const T* addend,
                           T* c) {
  constexpr int chains = 4;
  Tile<T, 1, Vectors, chains> tile;
  const auto add_term = [&](Index k, int chain) {
    tile.add_terms(
        0, chain, [&](int) { return Vector<T>(a[k]); },
        [&](int v) { return Whole<T>::load(panel + k * across + v * width<T>); });
  };
  Index k = 0;
  for (; k + chains <= depth; k += chains) {
#pragma GCC unroll 4
    for (int chain = 0; chain < chains; ++chain) add_term(k + chain, chain);
  }
  for (; k < depth; ++k) add_term(k, 0);
  const auto put = [&](int v, auto lanes) {
    Vector<T> sum = tile.total(0, v);
    if (addend != nullptr) sum += lanes.load(addend + v * width<T>);
    lanes.store(c + v * width<T>, Rectified ? functors::Relu()(sum) : sum);
  };
#pragma GCC unroll 4
  for (int v = 0; v < Vectors - 1; ++v) put(v, Whole<T>());
  const Index left = columns - (Vectors - 1) * width<T>;
  left == width<T> ? put(Vectors - 1, Whole<T>()) : put(Vectors - 1, Partial<T>{left});
}

/// The last panel is `Vectors` wide, and whole ones come before it if it is not `Lone`.
template <class T, int Vectors, bool Lone, bool Rectified>
[[gnu::flatten]] void multiply_row(Index depth, Index columns, const Block& out, const Block& a, const Block& b,
                                   const Block& c) {
  const auto* row = reinterpret_cast<const T*>(a.data);
  const auto* panel = reinterpret_cast<const T*>(b.data);
  const auto* addend = reinterpret_cast<const T*>(c.data);
  auto* result = reinterpret_cast<T*>(out.data);
  for (; !Lone && columns > pitch<T>; columns -= pitch<T>, panel += depth * pitch<T>, result += pitch<T>) {
    multiply_row_by_panel<most_vectors<T>, Rectified>(row, panel, pitch<T>, depth, pitch<T>, addend, result);
    if (addend != nullptr) addend += pitch<T>;
  }
  multiply_row_by_panel<Vectors, Rectified>(row, panel, Lone ? Vectors * width<T> : pitch<T>, depth, columns, addend,
                                            result);
}

template <class T, bool Rectified, int Vectors = most_vectors<T>>
BlockFunction multiply_row_for(Index columns) {
  if constexpr (Vectors > 1) {
    if ((columns - 1) % pitch<T> < (Vectors - 1) * width<T>)
      return multiply_row_for<T, Rectified, Vectors - 1>(columns);
  }
  return columns <= pitch<T> ? multiply_row<T, Vectors, true, Rectified> : multiply_row<T, Vectors, false, Rectified>;
}

template <class T>
void write_sum(const Product<T>& p, Index row, Index column, T sum) {
  T& c = p.c[row * p.c_row_step + column];
  if (p.accumulate) sum += c;
  if (p.bias != nullptr) sum += p.bias[column];
  c = p.rectified ? functors::Relu()(sum) : sum;
}

/// Dot products of one row of a with `Count` columns of b, all of which are contiguous.
template <int Count, class T>
void dot_products(const Product<T>& p, Index row, Index column) {
  const T* a = p.a.data + row * p.a.row_step;
  const T* b = p.b.data + column * p.b.column_step;
  Tile<T, 1, Count> tile;
  sweep<T>(0, p.depth, [&](Index k, auto lanes) {
    tile.add_terms(
        0, 0, [&](int) { return lanes.load(a + k); }, [&](int i) { return lanes.load(b + i * p.b.column_step + k); });
  });
  for (int i = 0; i < Count; ++i) write_sum(p, row, column + i, sum_of_lanes(tile.total(0, i)));
}

/// For a matrix that is too small to pay for finding its panels, as each of a batch of rotations is.
template <class T>
[[gnu::flatten]] void multiply_numbers(const Product<T> p) {
  for (Index row = 0; row < p.rows; ++row) {
    for (Index column = 0; column < p.columns; ++column) {
      const T* a = p.a.data + row * p.a.row_step;
      const T* b = p.b.data + column * p.b.column_step;
      T sum = 0;
      for (Index k = 0; k < p.depth; ++k) sum += a[k * p.a.column_step] * b[k * p.b.row_step];
      write_sum(p, row, column, sum);
    }
  }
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
[[gnu::noinline]] void multiply(const Product<T>& whole, T* panel);

/// c' = b' a'. For few columns, as in a narrow layer and the gradient of its weights, this fills the vectors with the
/// rows.
template <class T>
[[gnu::flatten]] void multiply_transposed(const Product<T> p, T* panel) {
  T block[pitch<T> / 2 * pitch<T>];
  for (Index first = 0; first < p.rows; first += pitch<T>) {
    const Index count = smaller(pitch<T>, p.rows - first);
    multiply<T>({p.columns,
                 count,
                 p.depth,
                 {p.b.data, p.b.column_step, p.b.row_step},
                 {p.a.data + first * p.a.row_step, p.a.column_step, p.a.row_step},
                 block,
                 pitch<T>},
                panel);
    for (Index row = 0; row < count; ++row) {
      for (Index i = 0; i < p.columns; ++i) write_sum(p, first + row, i, block[i * pitch<T> + row]);
    }
  }
}

/// Each block of a transposed a is copied, and stays in the cache while all the panels of b pass by.
template <class T>
[[gnu::noinline]] void multiply_copies(const Product<T>& whole, T* panel) {
  T* copy = panel + panel_size<T>;
  Product<T> part = whole;
  part.a = {copy, 1, copy_step<T>};
  for (Index row = 0; row < whole.rows; row += copied_rows<T>) {
    part.rows = smaller(copied_rows<T>, whole.rows - row);
    part.c = whole.c + row * whole.c_row_step;
    for (Index k = 0; k < whole.depth; k += panel_depth) {
      part.depth = smaller(panel_depth, whole.depth - k);
      part.b.data = whole.b.data + k * whole.b.row_step;
      part.accumulate = whole.accumulate || k > 0;
      const Strided<T> block{whole.a.data + k * whole.a.column_step + row, whole.a.column_step, 1};
      pack<this_isa>(block, part.depth, part.rows, copy, copy_step<T>);
      multiply_panels<Reading::strided>(part, panel);
    }
  }
}

template <class T>
void multiply(const Product<T>& whole, T* panel) {
  if (whole.copies_a) return multiply_copies(whole, panel);
  if (!whole.packed && whole.rows * whole.columns * (whole.depth + 2) <= 64) return multiply_numbers(whole);
  const bool is_narrow = whole.a.row_step == 1
                             ? whole.columns <= pitch<T> / 2 && whole.depth >= 64
                             : whole.columns <= width<T> / 4 && whole.depth >= width<T> && whole.rows >= width<T>;
  if (is_narrow && whole.rows >= 2 * whole.columns && !whole.packed) return multiply_transposed(whole, panel);
  const bool few_rows = whole.rows <= smaller(8, whole.depth / 8);
  if (few_rows && !whole.packed && whole.a.column_step == 1 && whole.b.row_step == 1) return multiply_by_dots(whole);
  multiply_panels<Reading::strided>(whole, panel);
}

}  // namespace

template <Isa, class T>
Gemm<T> gemm() {
  return multiply<T>;
}

// The rows of b or else its columns are contiguous.
template <Isa, class T>
[[gnu::flatten]] void pack(Strided<T> b, Index depth, Index columns, T* panel, Index across) {
  if (b.column_step != 1) {
    return read_across(b.data, b.column_step, columns, depth, [=](Index k, Index column, Vector<T> value) {
      Whole<T>::store(panel + k * across + column, value);
    });
  }
  for (Index k = 0; k < depth; ++k) {
    sweep<T>(0, columns, [&](Index i, auto lanes) {
      Whole<T>::store(panel + k * across + i, lanes.load(b.data + k * b.row_step + i));
    });
  }
}

template <Isa, class T>
BlockFunction row_function(Index columns, bool rectified) {
  return rectified ? multiply_row_for<T, true>(columns) : multiply_row_for<T, false>(columns);
}

template BlockFunction row_function<this_isa, float>(Index, bool);
template BlockFunction row_function<this_isa, double>(Index, bool);
template void pack<this_isa>(Strided<float>, Index, Index, float*, Index);
template void pack<this_isa>(Strided<double>, Index, Index, double*, Index);
template Gemm<float> gemm<this_isa, float>();
template Gemm<double> gemm<this_isa, double>();

}  // namespace cotan::cpu
