// cuDNN's handle and batch norm on the simulated GPU. Descriptors need no device, so the real library makes them,
// checks them and works out shapes. Only the functions that take a handle are written here, from the formulas of its
// manual.
#include "cudnn.hpp"

#include <cmath>
#include <cotan/engine/tensor.hpp>

using namespace cotan;
using simulator::launch;
using simulator::Layout;
using simulator::state;

namespace {

constexpr std::size_t workspace_bytes = 1000;

Layout layout_of(cudnnTensorDescriptor_t tensor) {
  Layout layout;
  auto& [n, c, h, w] = layout.sizes;
  auto& [n_step, c_step, h_step, w_step] = layout.strides;
  cudnnGetTensor4dDescriptor(tensor, &layout.type, &n, &c, &h, &w, &n_step, &c_step, &h_step, &w_step);
  return layout;
}

template <class T>
bool overwrites(const void* alpha, const void* beta) {
  return *static_cast<const T*>(alpha) == 1 && *static_cast<const T*>(beta) == 0;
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
  const Layout expected = layout_of(derived);
  cudnnDestroyTensorDescriptor(derived);
  const Layout x = layout_of(data);
  if (mode == CUDNN_BATCHNORM_PER_ACTIVATION || layout_of(parameters) != expected || !extras.are_valid())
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
