// Writing a GPU kernel as a function of an index, which a struct's `COTAN_SHARED void operator()(Index i) const` gives.
// A `prepare_cuda` returns a Kernel that only launches: it may be called once, to be recorded, and then never again.
// Beside CUB or Thrust, which have a namespace `cuda` too, write `cotan::cuda` in full.
//
// With COTAN_SIMULATED_GPU, a C++ compiler builds the same source for the simulator in cotan's own tests.
#pragma once

#include <cuda_runtime_api.h>

#include <cotan/engine/kernel.hpp>

namespace cotan::detail_ {

inline constexpr int block_threads = 256;

/// Grids have one axis and a bounded size. Their threads stride on through whatever is left.
constexpr int blocks_for(Index threads) {
  return static_cast<int>(std::min<Index>((threads + block_threads - 1) / block_threads, 1 << 16));
}

/// An error unless the status, from `cudaGetLastError` after a launch, is success.
void check_launch(cudaError_t status);

COTAN_SHARED inline bool is_skipped(const cuda::Queue& queue) {
  return (queue.needs_good_status && *queue.status != 0) || (queue.only_if != nullptr && !*queue.only_if);
}

template <class Body>
COTAN_SHARED void run_thread(const cuda::Queue& queue, Index block, Index thread, Index count, const Body& body) {
  if (is_skipped(queue)) return;
  const Index stride = Index{blocks_for(count)} * block_threads;
  for (Index i = block * block_threads + thread; i < count; i += stride) body(i);
}

#ifdef __CUDACC__
template <class Body>
__global__ void __launch_bounds__(block_threads)
    run_grid(cuda::Queue queue, Index count, const __grid_constant__ Body body) {
  run_thread(queue, blockIdx.x, threadIdx.x, count, body);
}
#elif defined(COTAN_SIMULATED_GPU)
void simulate(CUstream_st* stream, int blocks, std::function<void(int block)> run_block);
#else
#error "launch.cuh needs nvcc"
#endif

}  // namespace cotan::detail_

namespace cotan::cuda {

/// Records bad data, unless there has been some before. `Preparation::explain` turns the numbers into a message.
COTAN_SHARED inline void report(const Queue& queue, Index first = 0, Index second = 0) {
#ifdef __CUDA_ARCH__
  const int before = atomicCAS(queue.status, 0, queue.reporter);
#else
  const int before = *queue.status;
  if (before == 0) *queue.status = queue.reporter;
#endif
  if (before == 0) *queue.fault = {queue.reporter, first, second};
}

/// Calls `body(i)` on the GPU for each i below `count`, in any order.
template <class Body>
void for_each(const Queue& queue, Index count, const Body& body) {
  if (count == 0) return;
#ifdef __CUDACC__
  detail_::run_grid<<<detail_::blocks_for(count), detail_::block_threads, 0, queue.stream>>>(queue, count, body);
#else
  detail_::simulate(queue.stream, detail_::blocks_for(count), [=](int block) {
    for (int thread = detail_::block_threads - 1; thread >= 0; --thread)
      detail_::run_thread(queue, block, thread, count, body);
  });
#endif
  detail_::check_launch(cudaGetLastError());
}

}  // namespace cotan::cuda
