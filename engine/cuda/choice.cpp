#include <atomic>
#include <cotan/engine/cuda/check.hpp>
#include <cotan/engine/cuda/choice.hpp>
#include <sstream>

namespace cotan::cuda {
namespace {

std::atomic<int> rank_on_host = 0;
std::atomic<int> gpu_in_use = -1;

int gpu_number() {
  if (gpu_in_use >= 0) return gpu_in_use;
  int current = 0;
  int count = 0;
  check(cudaGetDevice(&current), "looking for a GPU");
  check(cudaGetDeviceCount(&count), "looking for a GPU");
  return current != 0 ? current : rank_on_host % count;  // a program that has called cudaSetDevice keeps its choice
}

/// 86 for sm_86.
int architecture_of(int gpu) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "asking for the GPU's architecture");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "asking for the GPU's architecture");
  return 10 * major + minor;
}

}  // namespace

void set_rank_on_host(int rank) { rank_on_host = rank; }

void use_gpu() {
  static const int number = [] {
    const int chosen = gpu_number();
    check(cudaSetDevice(chosen), message("opening GPU ", chosen).c_str());
    return gpu_in_use = chosen;
  }();
  cudaSetDevice(number);  // destructors get here too. If it fails, so does the call that follows
}

// Machine code runs on later GPUs of its major version, and PTX on all later ones. The suffix "f" ties both to that
// version, and "a" to the one architecture.
bool has_code_for(const std::string& architectures, int gpu) {
  std::istringstream words(architectures);
  bool says_nothing = true;
  for (int built = 0; words >> built; says_nothing = false) {
    std::string suffix;
    std::getline(words, suffix, ' ');
    const bool stays_in_major = suffix.starts_with('f') || suffix.ends_with("-real");
    if (gpu == built) return true;
    if (gpu > built && !suffix.starts_with('a') && (!stays_in_major || gpu / 10 == built / 10)) return true;
  }
  return says_nothing;
}

std::string obstacle() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    return "CUDA needs an NVIDIA driver, and there is none";
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) return message("CUDA finds no GPU to use: ", cudaGetErrorString(status));

  const int number = gpu_number();
  const int architecture = architecture_of(number);
  constexpr int oldest = 75;  // that CUDA 13 compiles for
  if (architecture >= oldest && has_code_for(COTAN_CUDA_ARCHITECTURES, architecture)) return "";
  return message("CUDA has no code for GPU ", number, ", which is sm_", architecture, ": ",
                 architecture < oldest ? message("it needs sm_", oldest, " or later")
                                       : message("cotan was built for ", COTAN_CUDA_ARCHITECTURES, ", so add ",
                                                 architecture, " to CMAKE_CUDA_ARCHITECTURES"));
}

}  // namespace cotan::cuda
