// cuDNN on the simulated GPU. Descriptors need no device, so the real library makes them, checks them and works out
// shapes. Only the functions that take a handle are written here, from the formulas of its manual.
#include <cudnn.h>

#include <cmath>
#include <cotan/engine/tensor.hpp>

#include "simulator.hpp"

using namespace cotan;
using simulator::state;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Four = std::array<int, 4>;
constexpr std::size_t workspace_bytes = 1000;

/// Sizes and strides in the order N, C, H, W.
struct Layout {
  cudnnDataType_t type{};
  Four sizes{};
  Four strides{};

  Layout(cudnnTensorDescriptor_t tensor) {
    auto& [n, c, h, w] = sizes;
    auto& [n_step, c_step, h_step, w_step] = strides;
    cudnnGetTensor4dDescriptor(tensor, &type, &n, &c, &h, &w, &n_step, &c_step, &h_step, &w_step);
  }

  Layout(cudnnFilterDescriptor_t filter) {
    cudnnTensorFormat_t format{};
    auto& [k, c, h, w] = sizes;
    cudnnGetFilter4dDescriptor(filter, &type, &format, &k, &c, &h, &w);
    strides = format == CUDNN_TENSOR_NHWC ? Four{c * h * w, 1, w * c, c} : Four{c * h * w, h * w, w, 1};
  }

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

cudnnStatus_t launch(cudnnHandle_t handle, std::function<void()> work) {
  return simulator::enqueue(handle->stream, std::move(work)) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

template <class T>
bool overwrites(const void* alpha, const void* beta) {
  return *static_cast<const T*>(alpha) == 1 && *static_cast<const T*>(beta) == 0;
}

struct Convolution {
  Convolution(cudnnConvolutionDescriptor_t given, cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filter,
              cudnnTensorDescriptor_t output)
      : x(input), w(filter), y(output) {
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t compute{};
    cudnnGetConvolution2dDescriptor(given, &top, &left, &down, &across, &row_gap, &column_gap, &mode, &compute);
    cudnnGetConvolutionGroupCount(given, &groups);
    cudnnGetConvolutionMathType(given, &math);
    Four sizes{};
    auto& [n, c, rows, columns] = sizes;
    valid =
        cudnnGetConvolution2dForwardOutputDim(given, input, filter, &n, &c, &rows, &columns) == CUDNN_STATUS_SUCCESS &&
        sizes == y.sizes && mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT;
  }

  /// Calls `visit` with the offsets in x, w and y of each product.
  void for_each_term(const auto& visit) const {
    for (int i = 0; i < y.size(); ++i) {
      const Four at = y.place(i);
      const int first_channel = at[1] / (y.sizes[1] / groups) * w.sizes[1];
      for (int tap = 0; tap < w.sizes[2] * w.sizes[3]; ++tap) {
        const int r = tap / w.sizes[3];
        const int s = tap % w.sizes[3];
        const int row = at[2] * down + r * row_gap - top;
        const int column = at[3] * across + s * column_gap - left;
        if (row < 0 || row >= x.sizes[2] || column < 0 || column >= x.sizes[3]) continue;
        for (int c = 0; c < w.sizes[1]; ++c)
          visit(Four{x({at[0], first_channel + c, row, column}), w({at[1], c, r, s}), y(at)});
      }
    }
  }

  Layout x, w, y;
  int top = 0, left = 0, down = 0, across = 0, row_gap = 0, column_gap = 0, groups = 0;
  cudnnMathType_t math{};
  bool valid = false;
};

/// `Unknown` says which of x, w and y is the result; a and b are the other two, in that order.
template <int Unknown>
cudnnStatus_t convolve(cudnnHandle_t handle, const Convolution& shape, bool overwrite, int algorithm,
                       std::span<std::byte> workspace, const void* a, const void* b, void* result) {
  if (!shape.valid || !overwrite || algorithm != 1 || workspace.size() < workspace_bytes ||
      !simulator::on_device(workspace.data(), workspace.size()))
    return CUDNN_STATUS_BAD_PARAM;
  ++state.convolutions;
  if (shape.math != CUDNN_FMA_MATH) ++state.allowed_tf32;
  return launch(handle, [=] {
    std::ranges::fill(workspace, std::byte{0xff});
    std::vector<double> sums(std::array{shape.x, shape.w, shape.y}[Unknown].size());
    shape.for_each_term([&](const Four& at) {
      sums[at[Unknown]] += double{static_cast<const float*>(a)[at[Unknown == 0 ? 1 : 0]]} *
                           static_cast<const float*>(b)[at[Unknown == 2 ? 1 : 2]];
    });
    std::ranges::copy(sums, static_cast<float*>(result));
  });
}

/// Algorithm 0 is the faster but is not deterministic, as in cuDNN's gradients.
template <class Timing>
cudnnStatus_t rank(int* count, Timing* ranking) {
  for (*count = 0; *count < (state.has_deterministic_convolution ? 2 : 1); ++*count) {
    ranking[*count] = {};
    ranking[*count].algo = static_cast<decltype(Timing::algo)>(*count);
    ranking[*count].determinism = *count == 1 ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t measure(std::size_t* bytes) {
  *bytes = workspace_bytes;
  return CUDNN_STATUS_SUCCESS;
}

/// What the extended calls take beyond the plain ones. Without a workspace, they are the plain ones.
struct Extras {
  cudnnBatchNormOps_t ops;
  void* workspace;
  std::size_t workspace_size, reserve_size;

  bool are_valid() const {
    if (ops != CUDNN_BATCHNORM_OPS_BN) return false;
    if (workspace == nullptr) return workspace_size == 0;
    return workspace_size >= workspace_bytes && simulator::on_device(workspace, workspace_size) &&
           reserve_size >= state.batch_norm_reserve_bytes;
  }
};

/// Launches `work(data element, parameter element, channel, offsets of its elements)` for each channel.
cudnnStatus_t normalize(cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnTensorDescriptor_t data,
                        cudnnTensorDescriptor_t parameters, const void* alpha, const void* beta, const Extras& extras,
                        const auto& work) {
  cudnnTensorDescriptor_t derived = nullptr;
  cudnnCreateTensorDescriptor(&derived);
  cudnnDeriveBNTensorDescriptor(derived, data, mode);
  const Layout expected(derived);
  cudnnDestroyTensorDescriptor(derived);
  const Layout x(data);
  if (mode == CUDNN_BATCHNORM_PER_ACTIVATION || Layout(parameters) != expected || !extras.are_valid())
    return CUDNN_STATUS_BAD_PARAM;
  ++state.batch_norms;
  if (mode == CUDNN_BATCHNORM_SPATIAL_PERSISTENT) ++state.persistent_batch_norms;
  if (extras.workspace != nullptr) ++state.batch_norm_workspaces;
  const auto run = [&]<class T, class P>(T, P) {
    if (!overwrites<P>(alpha, beta)) return CUDNN_STATUS_BAD_PARAM;
    return launch(handle, [=] {
      std::fill_n(static_cast<std::byte*>(extras.workspace), extras.workspace_size, std::byte{0xff});
      std::vector<std::vector<int>> channels(x.sizes[1]);
      for (int i = 0; i < x.size(); ++i) channels[x.place(i)[1]].push_back(x(x.place(i)));
      for (int c = 0; c < x.sizes[1]; ++c) work(T(), P(), c, channels[c]);
    });
  };
  if (x.type == CUDNN_DATA_HALF) return run(Half(), float());
  return x.type == CUDNN_DATA_DOUBLE ? run(0.0, 0.0) : run(0.F, 0.F);
}

template <class T>
double get(const void* elements, int i) {
  return convert<double>(static_cast<const T*>(elements)[i]);
}

template <class T>
void put(void* elements, int i, double value) {
  static_cast<T*>(elements)[i] = convert<T>(value);
}

using Images = cudnnTensorDescriptor_t;
using Activation = cudnnActivationDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Window = cudnnConvolutionDescriptor_t;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): these are NVIDIA's declarations
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  static cudnnContext only;
  *handle = &only;
  return simulator::is_capturing() ? CUDNN_STATUS_NOT_INITIALIZED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, Images, Filter, Window, Images, int, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* ranking) {
  return rank(count, ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, Filter, Images, Window, Images, int,
                                                          int* count, cudnnConvolutionBwdDataAlgoPerf_t* ranking) {
  return rank(count, ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, Images, Images, Window, Filter, int,
                                                            int* count, cudnnConvolutionBwdFilterAlgoPerf_t* ranking) {
  return rank(count, ranking);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Images, Filter, Window, Images,
                                                      cudnnConvolutionFwdAlgo_t, std::size_t* bytes) {
  return measure(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter, Images, Window, Images,
                                                           cudnnConvolutionBwdDataAlgo_t, std::size_t* bytes) {
  return measure(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, Images, Images, Window, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t, std::size_t* bytes) {
  return measure(bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Images x_shape, const void* x,
                                      Filter w_shape, const void* w, Window window, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, std::size_t bytes, const void* beta, Images y_shape, void* y) {
  return convolve<2>(handle, {window, x_shape, w_shape, y_shape}, overwrites<float>(alpha, beta), algorithm,
                     {static_cast<std::byte*>(workspace), bytes}, x, w, y);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter w_shape, const void* w,
                                           Images y_shape, const void* dy, Window window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, std::size_t bytes,
                                           const void* beta, Images x_shape, void* dx) {
  return convolve<0>(handle, {window, x_shape, w_shape, y_shape}, overwrites<float>(alpha, beta), algorithm,
                     {static_cast<std::byte*>(workspace), bytes}, w, dy, dx);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Images x_shape, const void* x,
                                             Images y_shape, const void* dy, Window window,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                                             std::size_t bytes, const void* beta, Filter w_shape, void* dw) {
  return convolve<1>(handle, {window, x_shape, w_shape, y_shape}, overwrites<float>(alpha, beta), algorithm,
                     {static_cast<std::byte*>(workspace), bytes}, x, dy, dw);
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                       cudnnBatchNormOps_t, Images, Images, Images,
                                                                       Images, Activation, std::size_t* bytes) {
  return measure(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                cudnnBatchNormOps_t, Images, Images, Images, Images,
                                                                Images, Images, Activation, std::size_t* bytes) {
  return measure(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                   cudnnBatchNormOps_t, Activation, Images,
                                                                   std::size_t* bytes) {
  *bytes = state.batch_norm_reserve_bytes;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const void* alpha, const void* beta,
    Images x_shape, const void* x, Images /*z_shape*/, const void* /*z*/, Images /*y_shape*/, void* y,
    Images parameters, const void* scale, const void* shift, double factor, void* running_mean, void* running_variance,
    double epsilon, void* saved_mean, void* saved_inverse_std, Activation, void* workspace, std::size_t workspace_size,
    void* /*reserve*/, std::size_t reserve_size) {
  return normalize(handle, mode, x_shape, parameters, alpha, beta, {ops, workspace, workspace_size, reserve_size},
                   [=]<class T, class P>(T, P, int c, const auto& elements) {
                     const auto m = static_cast<double>(elements.size());
                     double mean = 0;
                     double squares = 0;
                     for (const int i : elements) mean += get<T>(x, i) / m;
                     for (const int i : elements) squares += std::pow(get<T>(x, i) - mean, 2);
                     const double s = 1 / std::sqrt(squares / m + epsilon);
                     for (const int i : elements)
                       put<T>(y, i, get<P>(scale, c) * (get<T>(x, i) - mean) * s + get<P>(shift, c));
                     put<P>(running_mean, c, get<P>(running_mean, c) * (1 - factor) + mean * factor);
                     put<P>(running_variance, c,
                            get<P>(running_variance, c) * (1 - factor) + squares / (m - 1) * factor);
                     put<P>(saved_mean, c, mean);
                     put<P>(saved_inverse_std, c, s);
                   });
}

cudnnStatus_t cudnnBatchNormalizationBackwardEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const void* alpha, const void* beta,
    const void* /*parameter_alpha*/, const void* /*parameter_beta*/, Images x_shape, const void* x, Images /*y_shape*/,
    const void* /*y*/, Images /*dy_shape*/, const void* dy, Images /*dz_shape*/, void* /*dz*/, Images /*dx_shape*/,
    void* dx, Images parameters, const void* scale, const void* /*shift*/, void* scale_gradient, void* shift_gradient,
    double /*epsilon*/, const void* saved_mean, const void* saved_inverse_std, Activation, void* workspace,
    std::size_t workspace_size, void* /*reserve*/, std::size_t reserve_size) {
  return normalize(handle, mode, x_shape, parameters, alpha, beta, {ops, workspace, workspace_size, reserve_size},
                   [=]<class T, class P>(T, P, int c, const auto& elements) {
                     const auto m = static_cast<double>(elements.size());
                     const double s = get<P>(saved_inverse_std, c);
                     const auto normalized = [&](int i) { return (get<T>(x, i) - get<P>(saved_mean, c)) * s; };
                     double g = 0;
                     double h = 0;
                     for (const int i : elements) g += get<T>(dy, i);
                     for (const int i : elements) h += get<T>(dy, i) * normalized(i);
                     for (const int i : elements)
                       put<T>(dx, i, get<P>(scale, c) * s * (get<T>(dy, i) - (g + normalized(i) * h) / m));
                     put<P>(scale_gradient, c, h);
                     put<P>(shift_gradient, c, g);
                   });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
