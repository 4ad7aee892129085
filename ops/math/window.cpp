#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/math/window.hpp>
#include <map>

namespace cotan::detail_ {
namespace {

constexpr Index largest_size = (Index{1} << 31) - 1;

/// Along one axis, how many of a window's taps come before the image, before its end, and before the padding's end.
using TapCounts = std::array<Index, 3>;

void add_pattern(const Window& window, const std::array<TapCounts, 3>& counts, std::vector<std::int32_t>& patterns) {
  const Index size = element_count(window.kernel);
  require(std::ssize(patterns) + size <= largest_size / 4, "the window and its padding are too large");
  const Dims input_strides = strides_of(window.input);
  for (Index tap = 0; tap < size; ++tap) {
    const Dims offset = unravel(tap, window.kernel);
    Index distance = 0;
    std::int32_t mark = 0;
    for (int axis = 0; axis < offset.size(); ++axis) {
      const auto [first, end, padding_end] = counts.at(axis);
      if (offset[axis] < first || offset[axis] >= end) {
        mark = std::min(mark, offset[axis] < padding_end ? Taps::in_padding : Taps::past_padding);
      } else {
        distance += (offset[axis] - first) * window.dilation[axis] * input_strides[axis];
      }
    }
    patterns.push_back(mark < 0 ? mark : static_cast<std::int32_t>(distance));
  }
}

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
    const Index overhang = round_up && input[axis] > 0 ? stride[axis] - 1 : 0;
    require(extent <= padded + overhang, "the kernel spans ", extent, " pixels, but the input has ", padded,
            " with its padding");
    Index steps = (padded - extent) / stride[axis];
    const bool hangs_over = round_up && steps * stride[axis] + extent < padded;
    if (hangs_over && (steps + 1) * stride[axis] < before[axis] + input[axis]) ++steps;
    output.push_back(steps + 1);
  }
}

Taps::Taps(const Window& window) {
  const int axes = window.input.size();
  require(element_count(window.output) <= largest_size && element_count(window.input) <= largest_size,
          "the image is too large");
  const Dims input_strides = strides_of(window.input);
  std::map<std::array<TapCounts, 3>, std::int32_t> known;
  for (Index pixel = 0; pixel < element_count(window.output); ++pixel) {
    const Dims position = unravel(pixel, window.output);
    std::array<TapCounts, 3> counts{};
    Index origin = 0;
    for (int axis = 0; axis < axes; ++axis) {
      const Index start = position[axis] * window.stride[axis] - window.before[axis];
      const auto taps_before = [&](Index place) {
        return std::clamp<Index>((place - start + window.dilation[axis] - 1) / window.dilation[axis], 0,
                                 window.kernel[axis]);
      };
      const Index size = window.input[axis];
      const TapCounts taps =
          counts.at(axis) = {taps_before(0), taps_before(size), taps_before(size + window.after[axis])};
      origin += taps[0] < taps[1] ? (start + taps[0] * window.dilation[axis]) * input_strides[axis] : 0;
    }
    const auto [entry, is_new] = known.try_emplace(counts, patterns.size());
    if (is_new) add_pattern(window, counts, patterns);
    places.push_back({static_cast<std::int32_t>(origin), entry->second});
  }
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
  const Shape shape = joined({batch, channels}, pixels);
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

}  // namespace cotan::detail_
