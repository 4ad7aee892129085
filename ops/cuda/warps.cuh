// Reductions. A team is 32 threads that each gather a total, which CUB then merges in a fixed order. So results repeat
// bit for bit, and nothing uses floating-point atomics. The body of such a kernel has:
//
//   Total gather(Index team, int member)       where Total() is the total of nothing
//   static Total merge(Total a, Total b)
//   void finish(Index team, Total total)
#pragma once

#include <cotan/engine/launch.cuh>

#ifdef __CUDACC__
#include <cub/warp/warp_reduce.cuh>
#endif

namespace cotan::cuda {

inline constexpr int team_size = 32;
inline constexpr int teams_in_block = detail::block_threads / team_size;

/// Has one thread of a block gather its total into `totals`, where a team's are neighbours. Neighbouring threads should
/// read neighbouring memory: that is the next member, or with `interleaved` the next team.
template <class Body, class Total>
COTAN_SHARED void gather_into(Total* totals, int thread, Index first_team, Index teams, bool interleaved,
                              const Body& body) {
  const int team = interleaved ? thread % teams_in_block : thread / team_size;
  const int member = interleaved ? thread / teams_in_block : thread % team_size;
  totals[team * team_size + member] = first_team + team < teams ? body.gather(first_team + team, member) : Total();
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
__global__ void __launch_bounds__(detail::block_threads)
    run_teams(Queue queue, Index teams, bool interleaved, const __grid_constant__ Body body) {
  __shared__ cub::Uninitialized<std::array<Total, detail::block_threads>> storage;
  __shared__ typename cub::WarpReduce<Total>::TempStorage exchange[teams_in_block];
  if (detail::is_skipped(queue)) return;  // all threads alike, since no such kernel reports a fault
  Total* totals = storage.Alias().data();
  const int warp = threadIdx.x / team_size;
  for (Index first = Index{blockIdx.x} * teams_in_block; first < teams; first += Index{gridDim.x} * teams_in_block) {
    gather_into(totals, threadIdx.x, first, teams, interleaved, body);
    __syncthreads();
    const Total total = cub::WarpReduce<Total>(exchange[warp]).Reduce(totals[threadIdx.x], Merge<Body>());
    if (threadIdx.x % team_size == 0 && first + warp < teams) body.finish(first + warp, total);
    __syncthreads();
  }
}
#endif

template <class Body>
void for_each_team(const Queue& queue, Index teams, bool interleaved, const Body& body) {
  using Total = decltype(body.gather(0, 0));
  if (teams == 0) return;
  const int blocks = detail::blocks_for(teams * team_size);
#ifdef __CUDACC__
  run_teams<Body, Total><<<blocks, detail::block_threads, 0, queue.stream>>>(queue, teams, interleaved, body);
#else
  detail::simulate(queue.stream, blocks, [=](Index block) {
    if (detail::is_skipped(queue)) return;
    std::array<Total, detail::block_threads> totals{};
    for (Index first = block * teams_in_block; first < teams; first += Index{blocks} * teams_in_block) {
      for (int thread = 0; thread < detail::block_threads; ++thread)
        gather_into(totals.data(), thread, first, teams, interleaved, body);
      for (int reach = 1; reach < team_size; reach *= 2) {
        for (int i = 0; i < detail::block_threads; i += 2 * reach)
          totals[i] = Merge<Body>()(totals[i], totals[i + reach]);
      }
      for (Index warp = 0; warp < teams_in_block && first + warp < teams; ++warp)
        body.finish(first + warp, totals[warp * team_size]);
    }
  });
#endif
  detail::check_launch(cudaGetLastError());
}

}  // namespace cotan::cuda
