// Where and how a program runs. The defaults are the fastest that the machine and the build allow.
#pragma once

#include <cotan/config.hpp>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace cotan {

/// The instruction sets that kernels are built for. `baseline` is SSE2 on x86-64 and NEON on Arm.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

/// Those that this processor and its operating system support, the best last.
std::vector<Isa> available_isas();

std::ostream& operator<<(std::ostream& stream, Isa isa);

/// The first count in the environment's OMP_NUM_THREADS, which is read once. Without one, the cores that the process's
/// affinity and CPU quota allow.
int default_threads();

struct Device {
  /// The most threads that a kernel may use. The same count gives the same bits. With 1, no thread is started.
  int threads = default_threads();
  Isa isa = available_isas().back();
  /// Results below 1.2e-38 in f32, or 2.3e-308 in f64, become zero. The caller's own mode does not change.
  bool flush_denormals = true;

  /// Run on a GPU rather than the CPU. docs/gpu.md explains which, and what follows from it.
  bool cuda = false;
  /// Lets cuBLAS and cuDNN round f32 operands to 11 significant bits.
  bool tf32 = false;
  /// Records a program's launches as a CUDA graph in its second run, and replays that from then on.
  bool capture = true;

  /// Lets the CPU compute large f32 3x3 convolutions by Winograd's method, which is faster and rounds a little worse.
  bool winograd = true;

  bool operator==(const Device&) const = default;
};

/// "cpu" or "cuda", as on a command line. It is an error if this machine cannot run it.
Device device_named(const std::string& name);

/// Why programs cannot run on a GPU here, or nothing if they can.
std::string cuda_obstacle();

namespace detail_ {
/// An error if this machine cannot run as `device` says.
void validate(const Device& device);
}  // namespace detail_

}  // namespace cotan
