// Fourier transforms of a batch, with a signal in each SIMD lane. The lowering makes such batches of all others.
#pragma once

#include <cotan/ops/nodes/fourier.hpp>
#include <cotan/run/cpu/isa.hpp>
#include <cotan/run/cpu/parallel.hpp>

namespace cotan::cpu {

/// A complex transform by decimation in time. A real signal is taken as a complex one of half its length.
template <class T>
struct FourierPlan {
  bool is_real, transposed;
  /// In complex numbers.
  Index size;
  /// The first radix joins the longest parts.
  const Index* radices;
  /// Where each element must start for the results to end in their order.
  const Index* places;
  /// The real and imaginary parts of e^(-pi i k / size), for k up to 2 size.
  const T* roots;
};

/// `work` has room for 2 (size + 1) vectors.
template <Isa, class T>
void transform_rows(const FourierPlan<T>& plan, Index rows, const T* from, T* to, T* work);

bool has_fourier_kernel(const detail_::Fourier& op, const Types& inputs);
Kernel prepare_fourier(const detail_::Fourier& op, Preparation& node);

}  // namespace cotan::cpu
