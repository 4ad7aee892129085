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
      T rest = a[row * n + column] + (a[column * n + row] - a[row * n + column]) / 2;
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
  const Index rows = a.shape[-2];
  const Index columns = a.shape[-1];
  const bool fills_lanes = rows == columns && node.outputs[2].size() >= 8;
  return on_float(a.dtype, [&]<class T>(T) -> Kernel {
    return
        [=, split = split_matrices(a, columns, node.device),
         in_lanes = on_isa(node.device.isa, [](auto isa) { return &factor_lu_in_lanes<isa, T>; })](const Call& call) {
          split.run([&](Index first, Index last, Index) {
            const Index size = rows * columns;
            const T* from = call.in<T>(0) + first * size;
            T* lu = call.out<T>(0) + first * size;
            Index* order = call.out<Index>(1) + first * rows;
            T* sign = call.out<T>(2) + first;
            if (fills_lanes) return in_lanes(last - first, rows, from, lu, order, sign);
            std::copy_n(from, (last - first) * size, lu);
            for (Index i = 0; i < last - first; ++i)
              sign[i] = factor_lu(lu + i * size, rows, columns, order + i * rows);
          });
        };
  });
}

Kernel prepare_error_estimate(Preparation& node) {
  const Type& lu = node.inputs[0];
  const Index n = lu.shape[-1];
  return on_float(lu.dtype, [&]<class T>(T) -> Kernel {
    return [n, probe = detail_::probe(n, lu.dtype).to_vector<T>(), split = split_matrices(lu, 2, node.device),
            kernel = on_isa(node.device.isa, [](auto isa) { return &estimate_errors<isa, T>; })](const Call& call) {
      split.run([&](Index first, Index last, Index) {
        kernel(last - first, n, probe.data(), call.in<T>(0) + first * n * n, call.out<T>() + first);
      });
    };
  });
}

}  // namespace cotan::cpu
