// What the two parts of the simulated cuDNN share.
#pragma once

#include <cudnn.h>

#include <array>

#include "simulator.hpp"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace simulator {

using Four = std::array<int, 4>;

/// Sizes and strides in the order N, C, H, W.
struct Layout {
  cudnnDataType_t type{};
  Four sizes{};
  Four strides{};

  int size() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  Four place(int i) const {
    return {i / sizes[3] / sizes[2] / sizes[1], i / sizes[3] / sizes[2] % sizes[1], i / sizes[3] % sizes[2],
            i % sizes[3]};
  }
  int operator()(const Four& at) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] + at[3] * strides[3];
  }
  bool operator==(const Layout&) const = default;
};

inline cudnnStatus_t launch(cudnnHandle_t handle, std::function<void()> work) {
  return enqueue(handle->stream, std::move(work)) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

}  // namespace simulator
