// Copies between blocks with any steps: rows, broadcasts and transposes.
#include <cotan/run/cpu/elementwise.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

/// A block whose steps both count elements.
template <class T>
struct Matrix {
  Matrix(T* first, Index down, Index across) : data(first), row_step(down), column_step(across) {}
  explicit Matrix(const Block& block)
      : Matrix(reinterpret_cast<T*>(block.data), block.row_step / Index{sizeof(T)}, block.column_step) {}

  T* row(Index number) const { return data + number * row_step; }
  Matrix transposed() const { return {data, column_step, row_step}; }

  T* data;
  Index row_step, column_step;
};

template <class T>
void copy_each(Index rows, Index columns, Matrix<T> to, Matrix<T> from) {
  const Index strip = rows > 1 ? 16 : columns;  // so few columns that their cache lines stay put from row to row
  for (Index first = 0; first < columns; first += strip) {
    const Index last = smaller(first + strip, columns);
    for (Index row = 0; row < rows; ++row) {
      for (Index i = first; i < last; ++i) to.row(row)[i * to.column_step] = from.row(row)[i * from.column_step];
    }
  }
}

/// The columns of `to` are neighbours, and so are those of `from` in either direction, unless it has one number for a
/// row.
template <class T>
void copy_rows(Index rows, Index columns, Matrix<T> to, Matrix<T> from) {
  for (Index row = 0; row < rows; ++row) {
    T* y = to.row(row);
    const T* x = from.row(row);
    if constexpr (std::is_floating_point_v<T>) {
      if (from.column_step == 0) {
        sweep<T>(0, columns, [y, copies = Vector<T>(*x)](Index i, auto lanes) { lanes.store(y + i, copies); });
        continue;
      }
      if (from.column_step == 1 && columns <= 32 * width<T>) {  // for which a call would cost as much as the copy
        sweep<T>(0, columns, [=](Index i, auto lanes) { lanes.store(y + i, lanes.load(x + i)); });
        continue;
      }
    }
    if (from.column_step == 1) {
      __builtin_memcpy(y, x, columns * sizeof(T));
    } else if (from.column_step == -1) {
      for (Index i = 0; i < columns; ++i) y[i] = x[-i];
    } else {
      for (Index i = 0; i < columns; ++i) y[i] = *x;
    }
  }
}

/// Between a few planes and their pixels, as of a colour image. The compiler finds the shuffles.
template <class T, Index Planes = 4>
void interleave(Index planes, Index pixels, Index plane_step, bool to_pixels, T* __restrict to,
                const T* __restrict from) {
  if constexpr (Planes > 2) {
    if (planes < Planes) return interleave<T, Planes - 1>(planes, pixels, plane_step, to_pixels, to, from);
  }
  if (to_pixels) {
    for (Index i = 0; i < pixels; ++i) {
      for (Index plane = 0; plane < Planes; ++plane) to[i * Planes + plane] = from[plane * plane_step + i];
    }
  } else {
    for (Index i = 0; i < pixels; ++i) {
      for (Index plane = 0; plane < Planes; ++plane) to[plane * plane_step + i] = from[i * Planes + plane];
    }
  }
}

/// The columns of `to` are neighbours, and the rows of `from`.
template <class T>
void transpose(Index rows, Index columns, Matrix<T> to, Matrix<T> from) {
  if constexpr (std::is_floating_point_v<T>) {
    if (columns <= 4 && to.row_step == columns)
      return interleave(columns, rows, from.column_step, /*to_pixels=*/true, to.data, from.data);
    if (rows <= 4 && from.column_step == rows)
      return interleave(rows, columns, to.row_step, /*to_pixels=*/false, to.data, from.data);
    if (3 * smaller(rows, width<T>) * smaller(columns, width<T>) >= width<T> * width<T> - width<T>) {
      return read_across(from.data, from.column_step, columns, rows, [=](Index row, Index column, Vector<T> value) {
        store_first(to.row(row) + column, value, columns - column);
      });
    }
  }
  if (columns >= rows) return copy_each(rows, columns, to, from);
  copy_each(columns, rows, to.transposed(), from.transposed());  // NOLINT(readability-suspicious-call-argument)
}

/// One of a few interleaved planes, such as the real parts of a spectrum, out of its place or into it.
template <class T, Index Step = 4>
void copy_plane(Index rows, Index columns, Matrix<T> to, Matrix<T> from) {
  if constexpr (Step > 2) {
    if (to.column_step * from.column_step < Step) return copy_plane<T, Step - 1>(rows, columns, to, from);
  }
  for (Index row = 0; row < rows; ++row) {
    T* __restrict y = to.row(row);
    const T* __restrict x = from.row(row);
    if (to.column_step == 1) {
      for (Index i = 0; i < columns; ++i) y[i] = x[i * Step];
    } else {
#pragma GCC unroll 8
      for (Index i = 0; i < columns; ++i) y[i * Step] = x[i];
    }
  }
}

template <class T>
[[gnu::flatten]] void copy_block(Index rows, Index columns, const Block& out, const Block& in, const Block& /*b*/,
                                 const Block& /*c*/) {
  Matrix<T> to(out);
  Matrix<T> from(in);
  if (rows > 1 && to.row_step == 1 && (to.column_step != 1 || columns == 1)) {
    const Index others = rows;
    rows = columns;
    columns = others;
    to = to.transposed();
    from = from.transposed();
  }
  if constexpr (std::is_floating_point_v<T>) {
    const Index step = to.column_step == 1 ? from.column_step : (from.column_step == 1 ? to.column_step : 0);
    if (2 <= step && step <= 4 && columns >= 2 * width<T> && (rows == 1 || from.row_step != 1))
      return copy_plane(rows, columns, to, from);
  }
  if (to.column_step != 1) return copy_each(rows, columns, to, from);
  if (-1 <= from.column_step && from.column_step <= 1) return copy_rows(rows, columns, to, from);
  if (from.row_step == 1 && rows > 1 && columns > 1) return transpose(rows, columns, to, from);
  copy_each(rows, columns, to, from);
}

}  // namespace

template <Isa>
[[gnu::flatten]] BlockFunction copy_function(DType dtype) {
  return on_dtype(dtype, []<class T>(T) -> BlockFunction { return copy_block<T>; });
}

template BlockFunction copy_function<this_isa>(DType);

}  // namespace cotan::cpu
