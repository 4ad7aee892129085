// The geometry of a sliding window.
#pragma once

#include <cotan/engine/axes.hpp>
#include <cotan/engine/graph.hpp>
#include <cotan/ops/window.hpp>
#include <vector>

namespace cotan::detail_ {

/// Each member has one entry for each spatial axis.
struct Window {
  /// `padding` may also list all the sizes before and then all those after. With `round_up`, a last window that hangs
  /// over the end counts too. Anything that makes no sense is an error.
  Window(const Shape& image, const Dims& kernel, const Dims& stride, const Dims& padding, const Dims& dilation,
         bool round_up = false);

  /// For checking and spelling out the sizes before there is an image.
  static Window on_any_image(int axes, const Dims& kernel, const Dims& stride, const Dims& padding,
                             const Dims& dilation) {
    return {Shape::filled(axes, Index{1} << 62), kernel, stride, padding, dilation};
  }

  /// Along one axis, the input pixels that an output pixel reads, and the output pixels that read an input pixel.
  AxisRule::Window gathered(int axis) const { return {-before[axis], reach(axis) - before[axis], stride[axis]}; }
  AxisRule::Window scattered(int axis) const {
    return {before[axis] - reach(axis) + stride[axis] - 1, before[axis], 1, stride[axis]};
  }
  /// From a window's first tap to its last.
  Index reach(int axis) const { return (kernel[axis] - 1) * dilation[axis]; }

  Shape input, kernel, stride, dilation, before, after, output;
};

/// Which input pixels lie under the window at each output pixel. Windows that meet the padding alike share a pattern,
/// so this grows with the image, and not with the image times the window.
struct Taps {
  explicit Taps(const Window& window);

  static constexpr std::int32_t in_padding = -1;
  static constexpr std::int32_t past_padding = -2;

  struct Place {
    std::int32_t origin;   ///< the first input pixel under the window
    std::int32_t pattern;  ///< where its pattern starts in `patterns`
  };

  /// For each output pixel.
  std::vector<Place> places;
  /// For each position in a window, how far its pixel is from the origin, or one of the two marks above.
  std::vector<std::int32_t> patterns;
};

/// The sum of y * convolution(x, w) is linear in each of x, w and y, so any two give the third: the convolution
/// itself, or one of its gradients. A node's inputs are the two that it does not compute, in this order.
enum class Unknown : std::uint8_t { x, w, y };

/// Which of the two inputs the weights are, unless they are the unknown.
constexpr Index weights_input(Unknown unknown) { return unknown == Unknown::x ? 0 : 1; }

struct ConvolutionSizes {
  Unknown unknown;
  Index batch;
  Index inputs;   // channels of x
  Index outputs;  // channels of y
  Index groups;
  Window window;
};

enum class Pool : std::uint8_t { max, average, average_with_padding };

/// The axes of a batch of images. It must have 1 to 3 spatial axes.
struct ImageShape {
  ImageShape(const Shape& shape, Layout layout);

  Shape in(Layout layout) const;

  Index batch;
  Index channels;
  Shape pixels;
};

/// Under `vmap`, the images of all samples are one batch.
inline Shape of_all_samples(Shape images, Index samples) {
  images[0] *= samples;
  return images;
}

/// The axis order that turns channels-first images, or weights, into channels-last ones.
Axes channels_last_order(int rank);

/// The axes of a batch of images that are neither the batch's nor the channels'.
Axes spatial_axes(int rank, Layout layout);
/// The same, and an error of the function `name` unless x is such a batch.
Axes spatial_axes_of(const char* name, const Var& x, Layout layout);

/// One size for each of `axes` axes, from that many or a single one. Each must be at least `least`.
Dims per_axis(const Dims& given, int axes, Index least, const char* what);

}  // namespace cotan::detail_
