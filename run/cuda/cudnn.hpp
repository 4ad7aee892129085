// What the kernels on cuDNN share.
#pragma once

#include <cudnn.h>

#include <cotan/engine/cuda/check.hpp>
#include <cotan/run/cuda/library.hpp>

#define CUDNN(name) COTAN_FROM(message("libcudnn.so.", CUDNN_MAJOR), name)

namespace cotan::cuda::cudnn {

/// cuDNN counts elements in an int.
inline constexpr Index most_elements = std::numeric_limits<int>::max();

/// With the library's own reason, which it forgets once it has given it.
inline std::string explain(cudnnStatus_t status) {
  std::array<char, 512> reason{};
  CUDNN(cudnnGetLastErrorString)(reason.data(), reason.size());
  return message("cuDNN failed: ", CUDNN(cudnnGetErrorString)(status), reason[0] != 0 ? ": " : "", reason.data());
}

inline void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail(explain(status));
}

/// The handle, for one thread at a time and on this stream.
class Handle {
 public:
  explicit Handle(CUstream_st* stream) : lock_(handle_mutex) {
    static const auto set_stream = CUDNN(cudnnSetStream);
    check(set_stream(*this, stream));
  }

  operator cudnnHandle_t() const {
    static cudnnContext* const only = [] {
      load_cublas();  // or cuDNN may first load a cuBLASLt of another version than our cuBLAS needs
      cudnnHandle_t created = nullptr;
      check(CUDNN(cudnnCreate)(&created));
      return created;
    }();
    return only;
  }

 private:
  std::lock_guard<std::mutex> lock_;
};

}  // namespace cotan::cuda::cudnn
