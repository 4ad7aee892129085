// Plain batch norm through cuDNN. Our per-channel values are f64 and cuDNN's have the dtype that it computes in, so a
// launch before it and one after convert them, in rows of scratch memory.
//
// This is the baseline that our own batch norm is timed against, so it makes the calls that PyTorch makes, although
// cuDNN has deprecated them.
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/engine/launch.cuh>
#include <cotan/run/cuda/cudnn.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::cuda {
namespace {

/// The sizes are in the order N, C, H, W in either format.
std::shared_ptr<cudnnTensorStruct> describe(DType dtype, cudnnTensorFormat_t format, const Shape& sizes) {
  cudnnTensorDescriptor_t created = nullptr;
  cudnn::check(CUDNN(cudnnCreateTensorDescriptor)(&created));
  auto tensor = owned(created, CUDNN(cudnnDestroyTensorDescriptor));
  const cudnnDataType_t wide = dtype == DType::f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  cudnn::check(CUDNN(cudnnSetTensor4dDescriptor)(created, format, dtype == DType::f16 ? CUDNN_DATA_HALF : wide,
                                                 sizes[0], sizes[1], sizes[2], sizes[3]));
  return tensor;
}

/// The data as images: what comes before the channels, the channels, and what comes after.
struct Images {
  Images(const Type& data, const Shape& kept)
      : channels(element_count(kept)),
        pitch(detail_::round_up(channels, detail_::cache_line)),
        elements(data.size() / std::max<Index>(channels, 1)) {
    require(data.dtype != DType::bf16, "cuDNN's batch norm has no bf16");
    require(elements > 1 && data.size() <= cudnn::most_elements,
            "cuDNN needs two elements in a channel, and fewer than 2^31 in all");
    const auto is_channel = [](Index size) { return size != 1; };
    const int first = static_cast<int>(std::ranges::find_if(kept, is_channel) - kept.begin());
    int last = first;
    while (last < kept.size() && kept[last] == data.shape[last]) ++last;
    require(element_count(kept.slice(first, last)) == channels,
            "cuDNN needs the axes of the channels to be neighbours");
    const Index batch = first > 0 ? data.shape[0] : 1;
    const bool channels_last = element_count(data.shape.slice(last, kept.size())) == 1;
    const Index before = channels_last ? batch : element_count(data.shape.slice(0, first));
    constexpr Index most_samples = 880'801;  // PyTorch found that cuDNN fails beyond
    require(before <= most_samples, "cuDNN's batch norm takes at most ", most_samples, " samples");
    x = describe(data.dtype, channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
                 {before, channels, elements / before, 1});
    per_channel = describe(compute_dtype(data.dtype), CUDNN_TENSOR_NCHW, {1, channels, 1, 1});
    // On channels-first data the persistent mode can overflow, and with one pixel or one channel the layouts coincide.
    if (channels_last && elements > before && channels > 1) mode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;
  }

  /// The fastest kernels need a workspace, which `measure(handle, bytes)` sizes. They may also want a reserve that
  /// lasts from fprop to bprop. We have none, and without a workspace cuDNN takes kernels that need neither.
  template <class Measure>
  Workspace workspace(Preparation& node, const Measure& measure) const {
    const cudnn::Handle handle(shared_stream());
    std::size_t reserve = 0;
    std::size_t bytes = 0;
    cudnn::check(CUDNN(cudnnGetBatchNormalizationTrainingExReserveSpaceSize)(handle, mode, CUDNN_BATCHNORM_OPS_BN,
                                                                             nullptr, x.get(), &reserve));
    if (reserve == 0) cudnn::check(measure(handle, &bytes));
    return {node, bytes};
  }

  Index channels, pitch, elements;
  std::shared_ptr<cudnnTensorStruct> x, per_channel;
  cudnnBatchNormMode_t mode = CUDNN_BATCHNORM_SPATIAL;
};

/// Scales each row that has a source, and zeroes those that have none.
template <class From, class To, std::size_t Rows>
struct Convert {
  std::array<const From*, Rows> from;
  std::array<To*, Rows> to;
  double last_factor = 1;

  COTAN_SHARED void operator()(Index c) const {
    for (std::size_t row = 0; row < Rows; ++row)
      to[row][c] = from[row] == nullptr ? 0 : static_cast<To>(from[row][c] * (row + 1 == Rows ? last_factor : 1));
  }
};

}  // namespace

Kernel prepare_cudnn_batch_norm(Preparation& node, double epsilon) {
  const Images images(node.inputs[0], node.inputs[1].shape);
  cudnnTensorStruct* const x = images.x.get();
  const Workspace workspace = images.workspace(node, [&](cudnnHandle_t handle, std::size_t* bytes) {
    return CUDNN(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize)(
        handle, images.mode, CUDNN_BATCHNORM_OPS_BN, x, x, x, images.per_channel.get(), nullptr, bytes);
  });
  return on_float(compute_dtype(node.inputs[0].dtype), [&]<class T>(T) -> Kernel {
    return [=, run = CUDNN(cudnnBatchNormalizationForwardTrainingEx),
            scratch = node.reserve<T>(6 * images.pitch)](const Call& call) {
      const auto row = [&](Index i) { return call.scratch<T>(scratch) + i * images.pitch; };
      const T one = 1;
      const T zero = 0;
      for_each(*call.queue, images.channels,
               Convert<double, T, 4>{{call.in<double>(1), call.in<double>(2)}, {row(0), row(1), row(2), row(3)}});
      // With the factor 1, the running variance in row 3 becomes this batch's unbiased one.
      cudnn::check(run(cudnn::Handle(call.queue->stream), images.mode, CUDNN_BATCHNORM_OPS_BN, &one, &zero, x,
                       call.inputs[0], nullptr, nullptr, x, call.outputs[0], images.per_channel.get(), row(0), row(1),
                       1, row(2), row(3), epsilon, row(4), row(5), nullptr, workspace.in(call), workspace.bytes,
                       nullptr, 0));
      for_each(*call.queue, images.channels,
               Convert<T, double, 3>{{row(4), row(5), row(3)},
                                     {call.out<double>(1), call.out<double>(3), call.out<double>(2)},
                                     1 - 1 / static_cast<double>(images.elements)});
    };
  });
}

Kernel prepare_cudnn_batch_norm_gradient(Preparation& node, double epsilon) {
  const Images images(node.inputs[0], node.inputs[2].shape);
  cudnnTensorStruct* const x = images.x.get();
  const Workspace workspace = images.workspace(node, [&](cudnnHandle_t handle, std::size_t* bytes) {
    return CUDNN(cudnnGetBatchNormalizationBackwardExWorkspaceSize)(
        handle, images.mode, CUDNN_BATCHNORM_OPS_BN, x, x, x, nullptr, x, images.per_channel.get(), nullptr, bytes);
  });
  return on_float(compute_dtype(node.inputs[0].dtype), [&]<class T>(T) -> Kernel {
    return [=, run = CUDNN(cudnnBatchNormalizationBackwardEx),
            scratch = node.reserve<T>(5 * images.pitch)](const Call& call) {
      const auto row = [&](Index i) { return call.scratch<T>(scratch) + i * images.pitch; };
      const T one = 1;
      const T zero = 0;
      for_each(*call.queue, images.channels,
               Convert<double, T, 3>{{call.in<double>(2), call.in<double>(3), call.in<double>(4)},
                                     {row(0), row(1), row(2)}});
      cudnn::check(run(cudnn::Handle(call.queue->stream), images.mode, CUDNN_BATCHNORM_OPS_BN, &one, &zero, &one, &zero,
                       x, call.inputs[1], nullptr, nullptr, x, call.inputs[0], nullptr, nullptr, x, call.outputs[0],
                       images.per_channel.get(), row(0), nullptr, row(3), row(4), epsilon, row(1), row(2), nullptr,
                       workspace.in(call), workspace.bytes, nullptr, 0));
      for_each(*call.queue, images.channels,
               Convert<T, double, 2>{{row(3), row(4)}, {call.out<double>(1), call.out<double>(2)}});
    };
  });
}

}  // namespace cotan::cuda
