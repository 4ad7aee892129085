// Reductions. A warp is 32 threads that each gather a total, which CUB then merges in a fixed order. So results repeat
// bit for bit, and nothing uses floating-point atomics. The body of such a kernel has:
//
//   Total gather(Index warp, int member)       where Total() is the total of nothing
//   static Total merge(Total a, Total b)
//   void finish(Index warp, Total total)
#pragma once

#include <cotan/engine/launch.cuh>

#ifdef __CUDACC__
#include <cub/warp/warp_reduce.cuh>
#endif

namespace cotan::cuda {

inline constexpr int warp_size = 32;
inline constexpr int warps_in_block = detail_::block_threads / warp_size;

/// Has one thread of a block gather its total into `totals`, where a warp's are neighbours. Neighbouring threads should
/// read neighbouring memory: that is the next member, or with `interleaved` the next warp.
template <class Body, class Total>
COTAN_SHARED void gather_into(Total* totals, int thread, Index first_warp, Index warps, bool interleaved,
                              const Body& body) {
  const int warp = interleaved ? thread % warps_in_block : thread / warp_size;
  const int member = interleaved ? thread / warps_in_block : thread % warp_size;
  totals[warp * warp_size + member] = first_warp + warp < warps ? body.gather(first_warp + warp, member) : Total();
}

template <class Body>
struct Merge {
  template <class Total>
  COTAN_SHARED Total operator()(const Total& a, const Total& b) const {
    return Body::merge(a, b);
  }
};

#ifdef __CUDACC__
template <class Body, class Total>
__global__ void __launch_bounds__(detail_::block_threads)
    run_warps(Queue queue, Index warps, bool interleaved, const __grid_constant__ Body body) {
  __shared__ cub::Uninitialized<std::array<Total, detail_::block_threads>> storage;
  __shared__ typename cub::WarpReduce<Total>::TempStorage exchange[warps_in_block];
  if (detail_::is_skipped(queue)) return;  // all threads alike, since no such kernel reports a fault
  Total* totals = storage.Alias().data();
  const int warp = threadIdx.x / warp_size;
  for (Index first = Index{blockIdx.x} * warps_in_block; first < warps; first += Index{gridDim.x} * warps_in_block) {
    gather_into(totals, threadIdx.x, first, warps, interleaved, body);
    __syncthreads();
    const Total total = cub::WarpReduce<Total>(exchange[warp]).Reduce(totals[threadIdx.x], Merge<Body>());
    if (threadIdx.x % warp_size == 0 && first + warp < warps) body.finish(first + warp, total);
    __syncthreads();
  }
}
#endif

template <class Body>
void for_each_warp(const Queue& queue, Index warps, bool interleaved, const Body& body) {
  using Total = decltype(body.gather(0, 0));
  if (warps == 0) return;
  const int blocks = detail_::blocks_for(warps * warp_size);
#ifdef __CUDACC__
  run_warps<Body, Total><<<blocks, detail_::block_threads, 0, queue.stream>>>(queue, warps, interleaved, body);
#else
  detail_::simulate(queue.stream, blocks, [=](Index block) {
    if (detail_::is_skipped(queue)) return;
    std::array<Total, detail_::block_threads> totals{};
    for (Index first = block * warps_in_block; first < warps; first += Index{blocks} * warps_in_block) {
      for (int thread = 0; thread < detail_::block_threads; ++thread)
        gather_into(totals.data(), thread, first, warps, interleaved, body);
      for (int reach = 1; reach < warp_size; reach *= 2) {
        for (int i = 0; i < detail_::block_threads; i += 2 * reach)
          totals[i] = Merge<Body>()(totals[i], totals[i + reach]);
      }
      for (Index warp = 0; warp < warps_in_block && first + warp < warps; ++warp)
        body.finish(first + warp, totals[warp * warp_size]);
    }
  });
#endif
  detail_::check_launch(cudaGetLastError());
}

}  // namespace cotan::cuda
