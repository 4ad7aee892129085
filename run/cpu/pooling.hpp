// Pooling kernels, on channels-last images.
#pragma once

#include <cotan/ops/math/window.hpp>
#include <cotan/run/cpu/isa.hpp>
#include <cotan/run/cpu/parallel.hpp>

namespace cotan::cpu {

using detail_::Pool;

/// One image. `x` decides where each window's maximum is, and is not used for averages.
template <class T>
struct PoolImage {
  Index channels;
  Index outputs;  // pixels
  Index window_size;
  bool is_partition;  // each pixel is in exactly one window, and no window has padding
  const detail_::Taps::Place* places;
  const std::int32_t* patterns;
  const T* weights;  // for averages: one over each window's count
  const T* x;
  const T* from;
  T* to;
};

/// `gather` pools `from` into `to`. `scatter` is its transpose, and adds to `to` unless the windows are a partition.
template <class T>
struct PoolKernels {
  using Function = void (*)(PoolImage<T>);
  Function gather_max, scatter_max, gather_average, scatter_average;
};

template <Isa, class T>
PoolKernels<T> pool_kernels();

/// The node's last input is gathered or scattered. For the maximum, its first is x.
Kernel prepare_pooling(Preparation& node, const detail_::Window& window, Pool pool, bool scatter);

}  // namespace cotan::cpu
