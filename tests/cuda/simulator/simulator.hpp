// A GPU on the host. Linked into a program, it takes the place of the CUDA runtime and of the parts of cuBLAS and cuDNN
// that need a device, and runs our kernels' own source thread by thread. It is as strict as their manuals allow:
//
// - Work runs only when something waits for it, so a missing wait reads stale data.
// - The host cannot touch device memory. New memory is full of NaN, and an unmapped page follows it.
// - A captured graph replays its launches with the arguments of that time, and a wait or an allocation fails a capture.
//
// It cannot show races between threads, what nvcc or CUB make of the source, or what the real libraries' kernels
// compute.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <optional>

namespace simulator {

/// Tests change the limits and read the counts.
struct State {
  std::size_t free_bytes = std::size_t{8} << 30;
  int architecture = 90;
  /// A cudnnBackendNumericalNote_t beyond the true ones.
  std::optional<int> note_of_every_engine{};
  /// Finalizing a descriptor of this type fails with this status, so many times.
  struct CudnnFailure {
    int descriptor_type = -1;
    int status = 0;
    int times = 1'000'000;
  } cudnn_failure{};
  std::size_t batch_norm_reserve_bytes = 0;

  int gpu = -1;  ///< the one that has been used
  std::size_t cublas_workspace_bytes = 0;
  std::int64_t launches = 0;
  std::int64_t captures = 0;
  std::int64_t replays = 0;
  std::int64_t copies = 0;
  /// The times that the host has waited for all that it had queued, which leaves the GPU idle.
  std::int64_t waits = 0;
  std::int64_t products = 0;
  std::int64_t convolutions = 0;
  std::int64_t batch_norms = 0;
  std::int64_t persistent_batch_norms = 0;
  std::int64_t batch_norm_workspaces = 0;
  std::int64_t allowed_tf32 = 0;
};
inline State state;

/// Adds work to a stream, or to its capture. It fails if this thread is capturing another stream.
bool enqueue(cudaStream_t stream, std::function<void()> work);
bool is_capturing();
/// Whether the bytes lie in one allocation of device memory.
bool on_device(const void* start, std::size_t bytes);
/// Keeps an allocation out of reach of kernels too, which saves opening and closing a large one at every wait.
void seal(const void* start);

}  // namespace simulator
