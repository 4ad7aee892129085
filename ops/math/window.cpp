#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/math/window.hpp>

namespace cotan::detail {
namespace {

constexpr Index largest_size = (Index{1} << 31) - 1;

}  // namespace

Dims per_axis(const Dims& given, int axes, Index least, const char* what) {
  require(given.size() == 1 || given.size() == axes, "the ", what, " ", given, " does not fit ", axes, " spatial axes");
  for (const Index size : given) {
    require(size >= least, "the ", what, " must be at least ", least, ", not ", size);
    require(size <= largest_size, "the ", what, " ", size, " is too large");
  }
  return given.size() == axes ? given : Dims::filled(axes, given[0]);
}

Window::Window(const Shape& image, const Dims& given_kernel, const Dims& given_stride, const Dims& padding,
               const Dims& given_dilation, bool round_up)
    : input(image) {
  const int axes = image.size();
  const bool two_sided = padding.size() == 2 * axes;
  kernel = per_axis(given_kernel, axes, 1, "kernel size");
  stride = per_axis(given_stride, axes, 1, "stride");
  dilation = per_axis(given_dilation, axes, 1, "dilation");
  before = per_axis(two_sided ? padding.slice(0, axes) : padding, axes, 0, "padding");
  after = two_sided ? per_axis(padding.slice(axes, 2 * axes), axes, 0, "padding") : before;
  for (int axis = 0; axis < axes; ++axis) {
    const Index padded = before[axis] + input[axis] + after[axis];
    const Index extent = (kernel[axis] - 1) * dilation[axis] + 1;
    require(extent <= padded, "the kernel spans ", extent, " pixels, but the input has ", padded, " with its padding");
    Index steps = (padded - extent) / stride[axis];
    const bool hangs_over = round_up && steps * stride[axis] + extent < padded;
    if (hangs_over && (steps + 1) * stride[axis] < before[axis] + input[axis]) ++steps;
    output.push_back(steps + 1);
  }
}

std::vector<std::int32_t> Window::taps() const {
  const Index window_size = element_count(kernel);
  const Index count = element_count({element_count(output), window_size});
  require(count <= largest_size / 4 && element_count(input) <= largest_size, "the image and its window are too large");
  std::vector<std::int32_t> table;
  table.reserve(count);
  for (Index pixel = 0; pixel < element_count(output); ++pixel) {
    const Dims position = unravel(pixel, output);
    for (Index tap = 0; tap < window_size; ++tap) {
      const Dims offset = unravel(tap, kernel);
      Index source = 0;
      std::int32_t mark = 0;
      for (int axis = 0; axis < input.size(); ++axis) {
        const Index at = position[axis] * stride[axis] + offset[axis] * dilation[axis] - before[axis];
        if (at < 0 || at >= input[axis])
          mark = std::min(mark, at < input[axis] + after[axis] ? in_padding : past_padding);
        source = mark < 0 ? 0 : source * input[axis] + at;
      }
      table.push_back(mark < 0 ? mark : static_cast<std::int32_t>(source));
    }
  }
  return table;
}

ImageShape::ImageShape(const Shape& shape, Layout layout) {
  const int rank = shape.size();
  require(3 <= rank && rank <= 5, "images need a batch axis, a channel axis and 1 to 3 spatial axes");
  const bool last = layout == Layout::channels_last;
  batch = shape[0];
  channels = last ? shape.back() : shape[1];
  pixels = last ? shape.slice(1, rank - 1) : shape.slice(2, rank);
}

Shape ImageShape::in(Layout layout) const {
  Shape shape{batch, channels};
  for (const Index size : pixels) shape.push_back(size);
  return layout == Layout::channels_last ? permute(shape, channels_last_order(shape.size())) : shape;
}

Axes channels_last_order(int rank) {
  Axes order = all_axes(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Axes spatial_axes(int rank, Layout layout) {
  return layout == Layout::channels_last ? all_axes(rank).slice(1, rank - 1) : all_axes(rank).slice(2, rank);
}

Axes spatial_axes_of(const char* name, const Var& x, Layout layout) {
  checked(name, {x}, [&] { return ImageShape(x.shape(), layout); });
  return spatial_axes(x.rank(), layout);
}

}  // namespace cotan::detail
