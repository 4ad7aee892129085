// Matrix products. cuBLAS is column-major, and so sees each of our matrices transposed: it computes c' = b' a'.
#include <cublas_v2.h>

#include <cotan/engine/cuda/check.hpp>
#include <cotan/engine/cuda/choice.hpp>
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/library.hpp>
#include <cotan/run/cuda/walk.hpp>

#define CUBLAS(name) COTAN_FROM(message("libcublas.so.", CUBLAS_VER_MAJOR), name)

namespace cotan::cuda {
namespace {

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS failed: ", CUBLAS(cublasGetStatusString)(status));
}

cublasHandle_t handle() {
  static cublasContext* const only = [] {
    use_gpu();
    cublasHandle_t created = nullptr;
    check_cublas(CUBLAS(cublasCreate)(&created));
    return created;
  }();
  return only;
}

/// What NVIDIA recommends from Hopper on, and more than earlier GPUs need.
constexpr Index cublas_workspace_bytes = 32 << 20;

/// Without one, cuBLAS would allocate inside a CUDA graph. All products run in the order of one stream, so they share
/// it.
std::shared_ptr<std::byte> cublas_workspace() {
  static const std::shared_ptr<std::byte> only = allocate(cublas_workspace_bytes);
  return only;
}

/// One operand: a stack of matrices that broadcasts to the batch of the result.
struct Stack {
  Stack(const Type& type, const Shape& batch, bool transposed)
      : operation(transposed ? CUBLAS_OP_T : CUBLAS_OP_N),
        pitch(type.shape.back()),
        size(type.shape[type.rank() - 2] * pitch),
        matrices(Walk::broadcasting(type.shape.slice(0, type.rank() - 2), batch)) {}

  cublasOperation_t operation;
  Index pitch;
  Index size;
  Walk matrices;
};

}  // namespace

void load_cublas() { handle(); }

Kernel prepare_matmul(Preparation& node, bool transpose_a, bool transpose_b) {
  const Type& c = node.outputs[0];
  const Index depth = node.inputs[0].shape[node.inputs[0].rank() - (transpose_a ? 2 : 1)];
  if (depth == 0 || c.size() == 0) {
    return [bytes = c.bytes()](const Call& call) {
      if (bytes > 0) check(cudaMemsetAsync(call.outputs[0], 0, bytes, call.queue->stream), "clearing a product");
    };
  }
  const Shape batch = c.shape.slice(0, c.rank() - 2);
  const Stack a(node.inputs[0], batch, transpose_a);
  const Stack b(node.inputs[1], batch, transpose_b);
  const Index run = std::min(a.matrices.run_length(), b.matrices.run_length());  // evenly spaced in both
  const cublasComputeType_t in_f32 = node.device.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const cublasComputeType_t compute = c.dtype == DType::f64 ? CUBLAS_COMPUTE_64F : in_f32;
  const cudaDataType type = c.dtype == DType::f64 ? CUDA_R_64F : CUDA_R_32F;

  return on_float(c.dtype, [&]<class T>(T) -> Kernel {
    return [=, cublas = handle(), workspace = cublas_workspace(), set_stream = CUBLAS(cublasSetStream),
            set_workspace = CUBLAS(cublasSetWorkspace), gemm = CUBLAS(cublasGemmStridedBatchedEx_64),
            rows = c.shape[c.rank() - 2], columns = c.shape.back()](const Call& call) {
      const T one = 1;
      const T zero = 0;
      const std::lock_guard lock(handle_mutex);
      check_cublas(set_stream(cublas, call.queue->stream));  // first, since it resets the workspace
      check_cublas(set_workspace(cublas, workspace.get(), cublas_workspace_bytes));
      for (Index first = 0; first < element_count(batch); first += run) {
        check_cublas(gemm(cublas, b.operation, a.operation, columns, rows, depth, &one,
                          call.in<T>(1) + b.matrices(first) * b.size, type, b.pitch, b.matrices.run_stride() * b.size,
                          call.in<T>(0) + a.matrices(first) * a.size, type, a.pitch, a.matrices.run_stride() * a.size,
                          &zero, call.out<T>() + first * rows * columns, type, columns, rows * columns, run, compute,
                          CUBLAS_GEMM_DEFAULT));
      }
    };
  });
}

}  // namespace cotan::cuda
