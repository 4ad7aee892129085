// Kernels that find and copy parts of tensors.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/indexing.hpp>
#include <cotan/ops/math/strides.hpp>
#include <cotan/run/cpu/isa.hpp>
#include <optional>

namespace cotan::cpu {

/// Fills the output if there is a `fill`, and then copies or adds each input to its region.
Kernel prepare_insert_slices(const Preparation& node, const std::vector<detail_::Region>& regions,
                             std::optional<double> fill, bool add);

/// Input 1 holds the indices. It refuses one that is out of range before it uses any.
Kernel prepare_gather(const Preparation& node, const detail_::Lookup& lookup);

/// Inputs 1 and 2 hold the indices and the weights of all taps.
Kernel prepare_interpolation(const Preparation& node, const detail_::Lookup& lookup);

/// The same inputs as for a scatter, and the outputs of SparseRows. Repeated rows add up in the same order.
Kernel prepare_sum_rows(Preparation& node, const detail_::Lookup& lookup);

/// The positions of the k largest elements of each row.
Kernel prepare_top_positions(Preparation& node, Index k);

Kernel prepare_cumsum(Preparation& node, Index axis, bool backwards);

template <class T>
struct Interpolating {
  detail_::Lookup lookup;
  Index taps;
  const Index* indices;
  const T* weights;
};

/// One of the `outer` blocks.
template <Isa, class T>
void interpolate(const Interpolating<T>& given, const T* from, T* to);

/// Lists the positions of the k largest elements of a row, and usually of few others. Returns their count.
template <Isa, class T>
Index top_candidates(const T* row, Index size, Index k, Index* positions);

}  // namespace cotan::cpu
