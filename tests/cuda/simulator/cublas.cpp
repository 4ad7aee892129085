// cuBLAS on the simulated GPU: the column-major product of its manual, with the manual's conditions.
#include <cublas_v2.h>

#include <algorithm>

#include "simulator.hpp"

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

namespace {

struct Matrices {
  const void* elements;
  cublasOperation_t operation;
  std::int64_t pitch;
  long long stride;

  template <class T>
  double at(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    if (operation == CUBLAS_OP_T) std::swap(row, column);
    return static_cast<const T*>(elements)[matrix * stride + column * pitch + row];
  }

  bool hold(std::int64_t rows, std::int64_t columns) const {
    return simulator::on_device(elements, 1) && pitch >= (operation == CUBLAS_OP_T ? columns : rows);
  }
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): these are NVIDIA's declarations
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  static cublasContext only;
  *handle = &only;
  return simulator::is_capturing() ? CUBLAS_STATUS_NOT_INITIALIZED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {stream, false};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  simulator::state.cublas_workspace_bytes = bytes;
  handle->has_workspace =
      reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0 && simulator::on_device(workspace, bytes);
  if (handle->has_workspace) simulator::seal(workspace);  // it belongs to cuBLAS, and ours needs none
  return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t a_operation,
                                             cublasOperation_t b_operation, std::int64_t m, std::int64_t n,
                                             std::int64_t k, const void* alpha, const void* a_elements,
                                             cudaDataType a_type, std::int64_t a_pitch, long long a_stride,
                                             const void* b_elements, cudaDataType b_type, std::int64_t b_pitch,
                                             long long b_stride, const void* beta, void* c, cudaDataType c_type,
                                             std::int64_t c_pitch, long long c_stride, std::int64_t count,
                                             cublasComputeType_t compute, cublasGemmAlgo_t) {
  const Matrices a{a_elements, a_operation, a_pitch, a_stride};
  const Matrices b{b_elements, b_operation, b_pitch, b_stride};
  if (!handle->has_workspace || !a.hold(m, k) || !b.hold(k, n) || c_pitch < m || a_type != c_type || b_type != c_type ||
      (compute == CUBLAS_COMPUTE_64F) != (c_type == CUDA_R_64F))
    return CUBLAS_STATUS_INVALID_VALUE;
  ++simulator::state.products;
  if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) ++simulator::state.allowed_tf32;
  const auto launch = [&]<class T>(const T* factor, const T* kept) {
    return simulator::enqueue(handle->stream, [=, factor = *factor, kept = *kept] {
      for (std::int64_t i = 0; i < count * n * m; ++i) {
        const std::int64_t matrix = i / m / n;
        const std::int64_t column = i / m % n;
        const std::int64_t row = i % m;
        double sum = 0;
        for (std::int64_t p = 0; p < k; ++p) sum += a.at<T>(matrix, row, p) * b.at<T>(matrix, p, column);
        T& to = static_cast<T*>(c)[matrix * c_stride + column * c_pitch + row];
        to = factor * sum + (kept == 0 ? 0 : kept * to);
      }
    });
  };
  const bool launched = c_type == CUDA_R_64F
                            ? launch(static_cast<const double*>(alpha), static_cast<const double*>(beta))
                            : launch(static_cast<const float*>(alpha), static_cast<const float*>(beta));
  return launched ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
