#include <array>
#include <cotan/engine/cuda/choice.hpp>
#include <cotan/engine/detail/cores.hpp>
#include <cotan/engine/device.hpp>
#include <cotan/engine/error.hpp>
#include <cstdlib>

namespace cotan {

std::vector<Isa> available_isas() {
  std::vector<Isa> isas{Isa::baseline};
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    isas.push_back(Isa::avx512);
  }
#endif
  return isas;
}

std::ostream& operator<<(std::ostream& stream, Isa isa) {
  constexpr std::array names{"baseline", "avx2", "avx512"};
  return stream << names.at(static_cast<std::size_t>(isa));
}

int default_threads() {
  static const std::optional<int> chosen = detail_::first_thread_count(std::getenv("OMP_NUM_THREADS"));
  return chosen ? *chosen : detail_::usable_cores();
}

std::string cuda_obstacle() {
  if constexpr (has_cuda) return cuda::obstacle();
  return "this build of cotan has no CUDA back end";
}

Device device_named(const std::string& name) {
  require(name == "cpu" || name == "cuda", "the device must be cpu or cuda, not '", name, "'");
  const Device device{.cuda = name == "cuda"};
  detail_::validate(device);
  return device;
}

void detail_::validate(const Device& device) {
  require(1 <= device.threads && device.threads <= most_threads, "the thread count must be from 1 to ", most_threads,
          ", not ", device.threads);
  require(device.isa <= available_isas().back(), "this processor does not support ", device.isa);
  if (device.cuda) require(cuda_obstacle().empty(), cuda_obstacle());
}

}  // namespace cotan
