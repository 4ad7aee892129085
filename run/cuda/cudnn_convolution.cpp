// f32 convolutions over one or two axes, on channels-last images.
#include <cotan/run/cuda/cudnn_graph.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/slide.cuh>

namespace cotan::cuda {
namespace {

/// We have cuDNN pad both sides alike. That serves wherever it gives as many windows.
bool suits_cudnn(const Slide::Axis& axis) {
  const Index room = axis.input + 2 * axis.before - (axis.kernel - 1) * axis.dilation - 1;
  return room >= 0 && room / axis.stride + 1 == axis.output && axis.input + 2 * axis.before <= cudnn::most_elements;
}

/// What cuDNN calls one direction of a convolution, and its attributes.
struct Direction {
  cudnnBackendDescriptorType_t operation;
  cudnn::Descriptor::Name window, alpha, beta;
  std::array<cudnn::Descriptor::Name, 3> tensors;  // x, w and y
};

/// In the order of Unknown.
constexpr std::array<Direction, 3> directions{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
}};

cudnn::Descriptor describe_window(const Slide::Axis& rows, const Slide::Axis& columns) {
  return cudnn::Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT})
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, {CUDNN_CROSS_CORRELATION})
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {rows.before, columns.before})
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {rows.before, columns.before})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {rows.stride, columns.stride})
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {rows.dilation, columns.dilation})
      .finalize();
}

}  // namespace

std::optional<Kernel> prepare_cudnn_convolution(Preparation& node, const detail_::ConvolutionSizes& sizes) {
  const Slide slide(sizes.window);
  const auto fits = [](const Type& type) {
    return type.dtype == DType::f32 && 0 < type.size() && type.size() <= cudnn::most_elements;
  };
  if (sizes.window.input.size() > 2 || !std::ranges::all_of(slide.axes, suits_cudnn) ||
      !std::ranges::all_of(node.inputs, fits) || !fits(node.outputs[0]))
    return {};

  const Slide::Axis& rows = slide.axes[1];
  const Slide::Axis& columns = slide.axes[2];
  // cuDNN tells the count of groups from the channels of x and of w.
  const std::array<std::array<Index, 4>, 3> tensors{
      {{sizes.batch, sizes.inputs, rows.input, columns.input},
       {sizes.outputs, sizes.inputs / sizes.groups, rows.kernel, columns.kernel},
       {sizes.batch, sizes.outputs, rows.output, columns.output}}};
  const auto unknown = static_cast<Index>(sizes.unknown);
  const Direction& direction = directions.at(unknown);
  cudnn::Descriptor operation(direction.operation);
  operation.link(direction.window, describe_window(rows, columns))
      .set(direction.alpha, CUDNN_TYPE_FLOAT, {1.F})
      .set(direction.beta, CUDNN_TYPE_FLOAT, {0.F});
  for (Index i = 0, input = 0; i < 3; ++i)
    operation.link(direction.tensors.at(i), cudnn::describe_operand(i == unknown ? 2 : input++, tensors.at(i)));
  return cudnn::prepare_operation(node, operation);
}

}  // namespace cotan::cuda
