// The four passes that every kind of normalization is made of. A *channel* is one position along the axes that are not
// reduced. Per-channel values are always f64, and so is every accumulator.
#pragma once

#include <cotan/run/cpu/isa.hpp>
#include <cotan/run/cpu/tiling.hpp>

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

/// In each, the tile walks the channels.
template <class T>
struct PassTiles {
  /// Merges the tile into count, first = the mean, and second = the sum of squares about it.
  void (*moments)(const Tile&, const T* x, Totals);
  /// first += sum of g, second += sum of g * (x - centre)
  void (*sums)(const Tile&, const T* g, const T* x, const double* centre, Totals);
  /// These evaluate the formula of `Rounded`, without g and with it.
  void (*affine)(const Tile&, const T* x, Rounded<T>, T* y);
  void (*combine)(const Tile&, const T* g, const T* x, Rounded<T>, T* dx);
};

template <Isa, class T>
PassTiles<T> pass_tiles();

/// The passes over one shape, on all threads. Every pass gives a thread the same part of the data, so that it finds
/// it in its own cache.
template <class T>
class NormPasses {
 public:
  /// `channels` has the rank of `shape`, and size 1 on the reduced axes.
  NormPasses(Preparation& node, const Shape& shape, const Shape& channels);

  Index channels() const { return channels_; }

  /// How many elements each channel has.
  double count() const { return count_; }

  /// The mean and the biased variance. Channels without elements get 0 for both.
  void moments(const Call& call, const T* x, double* mean, double* variance) const;

  void sums(const Call& call, const T* g, const T* x, const double* centre, double* g_sum, double* gx_sum) const;

  /// The centre and the shift may both be null, for zero.
  void affine(const Call& call, const T* x, const Coefficients& coefficients, T* y) const;
  void combine(const Call& call, const T* g, const T* x, const Coefficients& coefficients, T* dx) const;

 private:
  Totals totals(const Call& call, Index copy) const;

  /// Runs `work(tile, totals)` with totals that start from zero, and then `merge(first, last)` on ranges of channels.
  template <class Work, class Merge>
  void reduce(const Call& call, const Work& work, const Merge& merge) const;

  /// Runs `work(tile)`, which writes the first output, and the epilogue.
  template <class Work>
  void write(const Call& call, const Work& work) const;

  Rounded<T> rounded(const Call& call, const Coefficients& exact) const;

  Tiling tiling_;
  PassTiles<T> tiles_;
  Index channels_;
  Index pitch_;  // the channels, padded so that threads share no cache line
  double count_;
  Index copies_;  // of the totals: one for each part, unless each channel lies in one part
  Split each_channel_;
  Index scratch_;
};

/// Two passes each, for the ops in ops/norm/batch_norm.cpp.
Kernel prepare_batch_norm(Preparation& node);
Kernel prepare_batch_norm_gradient(Preparation& node);

}  // namespace cotan::cpu
