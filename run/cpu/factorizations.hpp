// The factorizations of small matrices, and substitution in them. Larger ones are lowered to these.
#pragma once

#include <cotan/ops/nodes/factorizations.hpp>
#include <cotan/run/cpu/isa.hpp>
#include <cotan/run/cpu/parallel.hpp>

namespace cotan::cpu {

/// A batch of dense systems. Unknown number i, in the order in which they are found, has row `first + i * direction`.
struct Substitution {
  Index size, columns;
  Index first, direction;
  /// From one row of the system to the next, and from one unknown to the next, among a's elements.
  Index row_step, column_step;
  bool unit_diagonal;
};

template <Isa, class T>
void substitute(const Substitution& system, Index count, const T* a, const T* b, T* x);

/// These two give each matrix of a batch a lane. The matrices are square.
template <Isa, class T>
void factor_lu_in_lanes(Index count, Index n, const T* a, T* lu, Index* order, T* sign);
template <Isa, class T>
void estimate_errors(Index count, Index n, const T* probe, const T* lu, T* errors);

inline constexpr auto small_matrices = [](const auto&, const Types& inputs) {
  const bool has_one_batch = detail_::batch_of(inputs[0].shape) == detail_::batch_of(inputs.back().shape);
  return has_one_batch && !detail_::any_half(inputs) && inputs.back().size() > 0 &&
         inputs[0].shape.back() <= detail_::small_matrix;
};

Kernel prepare_substitution(const detail_::TriangularSolve& op, Preparation& node);
Kernel prepare_cholesky(Preparation& node);
Kernel prepare_lu(Preparation& node);
Kernel prepare_error_estimate(Preparation& node);

}  // namespace cotan::cpu
