#include <cotan/run/cpu/convolution/bands.hpp>
#include <cotan/run/cpu/matmul.hpp>

namespace cotan::cpu {
namespace {

Index parts_of_size(Index whole, Index size) { return size == 1 ? whole : (whole + size - 1) / size; }

/// Usually the copy is the source as it is. But where windows skip most pixels, it has a run for each offset instead.
void lay_out(Bands::Axis& axis, Index unit) {
  const auto [lowest, highest] = std::ranges::minmax(axis.offsets);
  const Index covered = (axis.extent - 1) * axis.stride + highest - lowest + 1;
  const bool is_dense = covered <= axis.extent * std::ssize(axis.offsets);
  axis.starts = is_dense ? std::vector{lowest} : axis.offsets;
  axis.length = is_dense ? detail_::round_up(covered, unit) : axis.extent;
  axis.step = is_dense ? 1 : axis.stride;
  axis.window_pitch = (is_dense ? axis.stride : 1) * axis.pitch;
  for (const Index offset : axis.offsets)
    axis.places.push_back((is_dense ? offset - lowest : std::ssize(axis.places) * axis.length) * axis.pitch);
}

}  // namespace

Slide::Slide(const ConvolutionSizes& sizes, int axis)
    : source(sizes.window.input[axis]),
      result(sizes.window.output[axis]),
      stride(sizes.window.stride[axis]),
      offsets(sizes.window.kernel[axis]),
      phases(offsets.size()) {
  for (Index tap = 0; tap < std::ssize(offsets); ++tap)
    offsets[tap] = tap * sizes.window.dilation[axis] - sizes.window.before[axis];
  if (sizes.unknown != Unknown::x) return;
  // Pixel i of y has read the pixel i * stride + offset of x, which is a phase into some later or earlier stride.
  std::swap(source, result);
  std::swap(stride, scale);
  for (std::size_t tap = 0; tap < offsets.size(); ++tap) {
    phases[tap] = (offsets[tap] % scale + scale) % scale;
    offsets[tap] = (phases[tap] - offsets[tap]) / scale;
  }
}

std::vector<Slide> slides_of(const ConvolutionSizes& sizes) {
  std::vector<Slide> slides{Slide(sizes.batch)};
  for (int axis = 0; axis < sizes.window.input.size(); ++axis) slides.emplace_back(sizes, axis);
  return slides;
}

Bands::Bands(const std::vector<Slide>& slides, Index source_channels, Index pixel_pitch, Index result_channels,
             Index most_windows, Index parts) {
  Index windows = 1;
  for (const Slide& slide : slides) {
    axes_.push_back({slide, slide.windows()});
    windows *= slide.windows();
  }
  const Index wanted = detail_::round_up(parts_of_size(windows, most_windows), parts);
  axes_[1].extent = parts_of_size(axes_[1].extent, parts_of_size(wanted, axes_[0].extent));
  axes_[0].extent = parts_of_size(axes_[0].extent, wanted);

  Index source_pitch = source_channels;
  Index pitch = pixel_pitch;
  Index result_pitch = result_channels;
  for (std::size_t i = axes_.size(); i-- > 0;) {
    Axis& axis = axes_[i];
    axis.source_pitch = std::exchange(source_pitch, source_pitch * axis.source);
    axis.result_pitch = std::exchange(result_pitch, result_pitch * axis.result);
    axis.pitch = pitch;
    lay_out(axis, i + 1 == axes_.size() && axis.scale == 1 ? axis.stride : 1);  // whole strides, for planes
    pitch = element_count({pitch, axis.length, std::ssize(axis.starts)});
  }
}

Bands::Band Bands::operator[](Index number) const {
  const Axis& batch = axes_[0];
  const Axis& down = axes_[1];
  const Index image = number / bands_along(1) * batch.extent;
  const Index row = number % bands_along(1) * down.extent;
  const Index images = std::min(batch.extent, batch.result - image);
  const Index rows = std::min(down.extent, down.windows() - row);
  return {
      image,
      images,
      row,
      rows,
      image * batch.result_pitch + row * down.scale * down.result_pitch,
      (image + images - 1) * batch.result_pitch + std::min((row + rows) * down.scale, down.result) * down.result_pitch};
}

template <class T>
void Bands::copy(const Band& band, const T* source, T* padded, BlockFunction copy_block) const {
  for (Index i = 0; i < band.images; ++i)
    copy_along(1, band, source + (band.image + i) * axes_[0].source_pitch, padded + i * axes_[0].pitch, copy_block);
}

template <class T>
void Bands::copy_along(std::size_t number, const Band& band, const T* from, T* to, BlockFunction copy_block) const {
  const Axis& axis = axes_[number];
  const bool is_last = number + 1 == axes_.size();
  for (Index start : axis.starts) {
    if (number == 1) start += band.row * axis.stride;
    const Index first = std::clamp<Index>(parts_of_size(-start, axis.step), 0, axis.length);
    const Index last = std::clamp(parts_of_size(axis.source - start, axis.step), first, axis.length);
    to = std::fill_n(to, first * axis.pitch, T{0});
    const auto pixel = [&](Index i) { return from + (start + i * axis.step) * axis.source_pitch; };
    if (!is_last) {
      for (Index i = first; i < last; ++i)
        copy_along(number + 1, band, pixel(i), to + (i - first) * axis.pitch, copy_block);
    } else if (first < last && axis.step == 1 && axis.pitch == axis.source_pitch) {
      std::copy_n(pixel(first), (last - first) * axis.pitch, to);
    } else if (first < last) {
      copy_block(last - first, axis.source_pitch, Strided<T>{to, axis.pitch, 1}.block(),
                 Strided<T>{pixel(first), last - first > 1 ? axis.step * axis.source_pitch : 0, 1}.block(), {}, {});
    }
    to += (last - first) * axis.pitch;
    to = std::fill_n(to, (axis.length - last) * axis.pitch, T{0});
  }
}

template void Bands::copy(const Band&, const float*, float*, BlockFunction) const;
template void Bands::copy(const Band&, const double*, double*, BlockFunction) const;

}  // namespace cotan::cpu
