// cuBLAS and cuDNN are loaded when a kernel first needs them. Linking them would cost every program, also one that
// stays on the CPU, a quarter of a second and 200 MB at its start.
#pragma once

#include <dlfcn.h>

#include <cotan/engine/kernel.hpp>
#include <mutex>

/// One of a library's functions. The name is expanded first, since the headers rename some of them.
#define COTAN_FROM(library, name) COTAN_FROM_EXPANDED(library, name)
#define COTAN_FROM_EXPANDED(library, name) reinterpret_cast<decltype(&(name))>(find_function(library, #name))

namespace cotan::cuda {

inline void* find_function(const std::string& library, const char* name) {
  void* found = dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr ? dlsym(RTLD_DEFAULT, name) : nullptr;
  if (found == nullptr) fail("CUDA needs ", library, ": ", dlerror());
  return found;
}

void load_cublas();

/// Scratch memory for a call of cuDNN, which wants it on a multiple of 256 bytes.
class Workspace {
 public:
  Workspace(Preparation& node, std::size_t size)
      : bytes(size), offset_(node.reserve<std::byte>(static_cast<Index>(size) + alignment)) {}

  void* in(const Call& call) const {
    if (bytes == 0) return nullptr;
    auto* start = call.scratch<std::byte>(offset_);
    return start + -reinterpret_cast<std::uintptr_t>(start) % alignment;
  }

  std::size_t bytes;

 private:
  static constexpr Index alignment = 256;

  Index offset_;
};

/// A process has one handle of each library, which it keeps to its end. A thread holds this while it uses one.
inline std::mutex handle_mutex;

}  // namespace cotan::cuda
