#include <cotan/engine/detail/shapes.hpp>
#include <cotan/run/cpu/convolution/convolver.hpp>
#include <cotan/run/cpu/convolution/windows.hpp>
#include <map>

namespace cotan::cpu {
namespace {

struct Tap {
  Index number, place;
};

std::map<std::vector<Index>, std::vector<Tap>> taps_by_phase(const Shape& kernel,
                                                             const std::vector<Bands::Axis>& axes) {
  std::map<std::vector<Index>, std::vector<Tap>> by_phase;
  for (Index tap = 0; tap < element_count(kernel); ++tap) {
    const Dims position = unravel(tap, kernel);
    std::vector<Index> phase(axes.size());
    Index place = 0;
    for (int axis = 0; axis < kernel.size(); ++axis) {
      phase[axis] = axes[axis].phases[position[axis]];
      place += axes[axis].places[position[axis]];
    }
    by_phase[phase].push_back({tap, place});
  }
  return by_phase;
}

/// Each of `starts` plus each of `count` evenly spaced numbers.
std::vector<Index> outer_sum(const std::vector<Index>& starts, Index first, Index step, Index count) {
  std::vector<Index> sums;
  sums.reserve(starts.size() * count);
  for (const Index start : starts) {
    for (Index i = 0; i < count; ++i) sums.push_back(start + first + i * step);
  }
  return sums;
}

Phase phase_at(const std::vector<Index>& phases, const std::vector<Bands::Axis>& axes, Index first, Index depth) {
  Phase phase{first, depth, axes[1].windows(phases[1])};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Bands::Axis& axis = axes[i];
    const Index count = std::min(axis.extent, axis.windows(phases[i]));
    if (i > 1) phase.windows_in_a_row *= count;
    phase.windows = outer_sum(phase.windows, 0, axis.window_pitch, count);
    phase.results = outer_sum(phase.results, phases[i] * axis.result_pitch, axis.scale * axis.result_pitch, count);
  }
  return phase;
}

}  // namespace

WindowTables::WindowTables(const ConvolutionSizes& sizes, const Bands& bands) {
  const Index tap_depth = source_channels(sizes) / sizes.groups;
  Index covered = 0;  // pixels of an image
  for (const auto& [place_in_scale, own_taps] : taps_by_phase(prepended(1, sizes.window.kernel), bands.axes())) {
    phases.push_back(phase_at(place_in_scale, bands.axes(), std::ssize(elements), std::ssize(own_taps) * tap_depth));
    covered += phases.back().rows * phases.back().windows_in_a_row;
    for (const auto [number, place] : own_taps) {
      taps.push_back(number * (sizes.inputs / sizes.groups));
      for (Index channel = 0; channel < tap_depth; ++channel) elements.push_back(place + channel);
    }
  }
  has_gaps = covered * result_channels(sizes) < bands.axes()[0].result_pitch;
}

Bands bands_for_products(const ConvolutionSizes& sizes, Index pixel_pitch, Index parts) {
  const Index windows = std::max<Index>(128, (Index{1} << 14) / std::max(sizes.inputs, sizes.outputs));
  return {slides_of(sizes), source_channels(sizes), pixel_pitch, result_channels(sizes), windows, parts};
}

}  // namespace cotan::cpu
