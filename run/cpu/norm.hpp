// The four passes that every kind of normalization is made of. A *channel* is one position along the axes that are not
// reduced. Per-channel values are always f64, and so is every accumulator.
#pragma once

#include <cotan/run/cpu/isa.hpp>
#include <cotan/run/cpu/nest.hpp>

namespace cotan::detail_ {
struct StepPreparation;
}

namespace cotan::cpu {

/// What a reduction has gathered so far, one entry a channel.
struct Totals {
  double* count;
  double* first;
  double* second;
};

/// The per-channel constants of g_scale * g + scale * (x - centre) + shift.
struct Coefficients {
  const double* g_scale;
  const double* scale;
  const double* centre;
  const double* shift;
};

/// The same in the data's own dtype, as g_scale * (g - g_centre) + scale * (x - centre) + shift. With both operands
/// centred, nothing large is left to cancel.
template <class T>
struct Rounded {
  const T* g_scale;
  const T* g_centre;
  const T* scale;
  const T* centre;
  const T* shift;
  bool past_cache;  // the result is too large to be in a cache when it is next read
};

/// Each takes a rectangle of consecutive elements, and its walk through the channels.
template <class T>
struct PassFunctions {
  /// Merges the rectangle into count, first = the mean, and second = the sum of squares about it.
  void (*moments)(const Rectangle&, Walk, const T* x, Totals);
  /// first += sum of g, second += sum of g * (x - centre)
  void (*sums)(const Rectangle&, Walk, const T* g, const T* x, const double* centre, Totals);
  /// These evaluate the formula of `Rounded`, without g and with it.
  void (*affine)(const Rectangle&, Walk, const T* x, Rounded<T>, T* y);
  void (*combine)(const Rectangle&, Walk, const T* g, const T* x, Rounded<T>, T* dx);
};

template <Isa, class T>
PassFunctions<T> pass_functions();

/// For the ops in ops/norm/: one pass each, and then two each.
Kernel prepare_moments(detail_::StepPreparation& node);
Kernel prepare_sums(detail_::StepPreparation& node);
Kernel prepare_affine(detail_::StepPreparation& node);
Kernel prepare_combine(detail_::StepPreparation& node);
Kernel prepare_batch_norm(detail_::StepPreparation& node);
Kernel prepare_batch_norm_gradient(detail_::StepPreparation& node);

}  // namespace cotan::cpu
