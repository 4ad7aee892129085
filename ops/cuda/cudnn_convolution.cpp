// f32 convolutions over one or two axes, on channels-last images.
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/ops/cuda/cudnn.hpp>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/cuda/slide.cuh>

namespace cotan::cuda {
namespace {

/// cuDNN pads both sides alike. That serves wherever it gives as many windows.
bool suits_cudnn(const Slide::Axis& axis) {
  const Index room = axis.input + 2 * axis.before - (axis.kernel - 1) * axis.dilation - 1;
  return room >= 0 && room / axis.stride + 1 == axis.output && axis.input + 2 * axis.before <= cudnn::most_elements;
}

/// The three directions have functions of one form, which take the descriptors of the two inputs and of the result.
template <class A, class B, class Result, class Timing>
std::optional<Kernel> directed(Preparation& node, const std::shared_ptr<cudnnConvolutionStruct>& convolution,
                               const A& a, const B& b, const Result& result, Timing /*entry*/, auto rank_algorithms,
                               auto measure_workspace, auto run) {
  const auto largest_workspace = static_cast<std::size_t>(
      (Index{256} << 20) + 8 * std::max({node.inputs[0].bytes(), node.inputs[1].bytes(), node.outputs[0].bytes()}));
  const cudnn::Handle handle(shared_stream());
  std::array<Timing, 16> ranking{};
  int count = 0;
  const cudnnStatus_t ranked = rank_algorithms(handle, a.get(), b.get(), convolution.get(), result.get(),
                                               ranking.size(), &count, ranking.data());
  if (CUDNN_STATUS_CATEGORY(ranked) == CUDNN_STATUS_NOT_SUPPORTED) return {};
  cudnn::check(ranked);
  for (const Timing& entry : std::span(ranking).first(count)) {
    std::size_t bytes = 0;
    if (entry.status != CUDNN_STATUS_SUCCESS || entry.determinism != CUDNN_DETERMINISTIC ||
        measure_workspace(handle, a.get(), b.get(), convolution.get(), result.get(), entry.algo, &bytes) !=
            CUDNN_STATUS_SUCCESS ||
        bytes > largest_workspace)
      continue;
    return [=, workspace = Workspace(node, bytes)](const Call& call) {
      const float one = 1;
      const float zero = 0;
      cudnn::check(run(cudnn::Handle(call.queue->stream), &one, a.get(), call.inputs[0], b.get(), call.inputs[1],
                       convolution.get(), entry.algo, workspace.in(call), workspace.bytes, &zero, result.get(),
                       call.outputs[0]));
    };
  }
  return {};
}

}  // namespace

std::optional<Kernel> prepare_cudnn_convolution(Preparation& node, const detail::ConvolutionSizes& sizes) {
  const Slide slide(sizes.window);
  const auto fits = [](const Type& type) {
    return type.dtype == DType::f32 && 0 < type.size() && type.size() <= cudnn::most_elements;
  };
  if (sizes.window.input.size() > 2 || !std::ranges::all_of(slide.axes, suits_cudnn) ||
      !std::ranges::all_of(node.inputs, fits) || !fits(node.outputs[0]))
    return {};

  const Slide::Axis& rows = slide.axes[1];
  const Slide::Axis& columns = slide.axes[2];
  const auto x = cudnn::describe(DType::f32, CUDNN_TENSOR_NHWC, {sizes.batch, sizes.inputs, rows.input, columns.input});
  const auto y =
      cudnn::describe(DType::f32, CUDNN_TENSOR_NHWC, {sizes.batch, sizes.outputs, rows.output, columns.output});
  const auto w = cudnn::create(CUDNN(cudnnCreateFilterDescriptor), CUDNN(cudnnDestroyFilterDescriptor));
  cudnn::check(CUDNN(cudnnSetFilter4dDescriptor)(w.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, sizes.outputs,
                                                 sizes.inputs / sizes.groups, rows.kernel, columns.kernel));
  const auto convolution =
      cudnn::create(CUDNN(cudnnCreateConvolutionDescriptor), CUDNN(cudnnDestroyConvolutionDescriptor));
  cudnn::check(CUDNN(cudnnSetConvolution2dDescriptor)(convolution.get(), rows.before, columns.before, rows.stride,
                                                      columns.stride, rows.dilation, columns.dilation,
                                                      CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  cudnn::check(CUDNN(cudnnSetConvolutionGroupCount)(convolution.get(), sizes.groups));
  // The default math allows TF32.
  cudnn::check(
      CUDNN(cudnnSetConvolutionMathType)(convolution.get(), node.device.tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH));

  switch (sizes.unknown) {
    case detail::Unknown::x:
      return directed(node, convolution, w, y, x, cudnnConvolutionBwdDataAlgoPerf_t(),
                      CUDNN(cudnnGetConvolutionBackwardDataAlgorithm_v7),
                      CUDNN(cudnnGetConvolutionBackwardDataWorkspaceSize), CUDNN(cudnnConvolutionBackwardData));
    case detail::Unknown::w:
      return directed(node, convolution, x, y, w, cudnnConvolutionBwdFilterAlgoPerf_t(),
                      CUDNN(cudnnGetConvolutionBackwardFilterAlgorithm_v7),
                      CUDNN(cudnnGetConvolutionBackwardFilterWorkspaceSize), CUDNN(cudnnConvolutionBackwardFilter));
    default:
      return directed(node, convolution, x, w, y, cudnnConvolutionFwdAlgoPerf_t(),
                      CUDNN(cudnnGetConvolutionForwardAlgorithm_v7), CUDNN(cudnnGetConvolutionForwardWorkspaceSize),
                      CUDNN(cudnnConvolutionForward));
  }
}

}  // namespace cotan::cuda
