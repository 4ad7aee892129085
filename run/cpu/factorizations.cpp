#include <cmath>
#include <cotan/run/cpu/factorizations.hpp>
#include <numeric>

namespace cotan::cpu {
namespace {

/// For work of about so many multiply-adds in each element of the matrices.
Split split_matrices(const Type& matrices, Index work, const Device& device) {
  return {element_count(detail_::batch_of(matrices.shape)), matrices.size() * work / (4 * elements_per_thread), device};
}

/// A column at a time, so that the sums of its rows do not wait for each other.
template <class T>
void factor_cholesky(const T* a, Index n, T* l) {
  for (Index column = 0; column < n; ++column) {
    for (Index row = 0; row < column; ++row) l[row * n + column] = 0;
    for (Index row = column; row < n; ++row) {
      T rest = T(0.5) * a[row * n + column] + T(0.5) * a[column * n + row];
      for (Index k = 0; k < column; ++k) rest -= l[row * n + k] * l[column * n + k];
      l[row * n + column] = row == column ? std::sqrt(rest) : rest / l[column * n + column];
    }
  }
}

/// In place. It returns the sign of the order.
template <class T>
T factor_lu(T* a, Index rows, Index columns, Index* order) {
  std::iota(order, order + rows, 0);
  T sign = 1;
  for (Index k = 0; k < columns; ++k) {
    Index largest = k;
    for (Index row = k + 1; row < rows; ++row)
      largest = std::abs(a[row * columns + k]) > std::abs(a[largest * columns + k]) ? row : largest;
    T* pivot_row = a + k * columns;
    if (largest != k) std::swap_ranges(pivot_row, pivot_row + columns, a + largest * columns);
    std::swap(order[k], order[largest]);
    sign = largest == k ? sign : -sign;
    const T pivot = pivot_row[k] == 0 ? 1 : pivot_row[k];
    for (T* row = pivot_row + columns; row < a + rows * columns; row += columns) {
      const T factor = row[k] /= pivot;
      for (Index j = k + 1; j < columns; ++j) row[j] -= factor * pivot_row[j];
    }
  }
  return sign;
}

}  // namespace

Kernel prepare_substitution(const detail_::TriangularSolve& op, Preparation& node) {
  const Type& b = node.inputs[1];
  const Index n = b.shape[-2];
  const Substitution system{.size = n,
                            .columns = b.shape[-1],
                            .first = op.is_forward() ? 0 : n - 1,
                            .direction = op.is_forward() ? 1 : -1,
                            .row_step = op.options.transposed ? 1 : n,
                            .column_step = op.options.transposed ? n : 1,
                            .unit_diagonal = op.options.unit_diagonal};
  return on_float(b.dtype, [&]<class T>(T) -> Kernel {
    return [system, split = split_matrices(b, n, node.device),
            kernel = on_isa(node.device.isa, [](auto isa) { return &substitute<isa, T>; })](const Call& call) {
      split.run([&](Index first, Index last, Index) {
        const Index start = first * system.size * system.columns;
        kernel(system, last - first, call.in<T>(0) + first * system.size * system.size, call.in<T>(1) + start,
               call.out<T>() + start);
      });
    };
  });
}

Kernel prepare_cholesky(Preparation& node) {
  const Type& a = node.inputs[0];
  return on_float(a.dtype, [&]<class T>(T) -> Kernel {
    return [n = a.shape[-1], split = split_matrices(a, a.shape[-1], node.device)](const Call& call) {
      split.run([&](Index first, Index last, Index) {
        for (Index i = first; i < last; ++i) factor_cholesky(call.in<T>(0) + i * n * n, n, call.out<T>() + i * n * n);
      });
    };
  });
}

Kernel prepare_lu(Preparation& node) {
  const Type& a = node.inputs[0];
  return on_float(a.dtype, [&]<class T>(T) -> Kernel {
    return [rows = a.shape[-2], columns = a.shape[-1],
            split = split_matrices(a, a.shape[-1], node.device)](const Call& call) {
      split.run([&](Index first, Index last, Index) {
        const Index size = rows * columns;
        std::copy(call.in<T>(0) + first * size, call.in<T>(0) + last * size, call.out<T>(0) + first * size);
        for (Index i = first; i < last; ++i)
          call.out<T>(2)[i] = factor_lu(call.out<T>(0) + i * size, rows, columns, call.out<Index>(1) + i * rows);
      });
    };
  });
}

}  // namespace cotan::cpu
