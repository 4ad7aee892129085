// A sliding window over three spatial axes, of which the first may have size 1. Pixels and taps are numbered in
// row-major order.
#pragma once

#include <cotan/ops/math/window.hpp>
#include <cotan/run/cuda/divisor.hpp>

namespace cotan::cuda {

struct Slide {
  struct Axis {
    Divisor input, kernel, stride;
    Index dilation = 1, before = 0, after = 0;
    Divisor output;

    /// The input position under a tap of the window at an output position. It may lie outside the input.
    COTAN_SHARED Index source(Index at, Index tap) const { return at * stride + tap * dilation - before; }
    COTAN_SHARED bool holds(Index position) const { return 0 <= position && position < input; }

    /// The output position whose window has that tap on an input position, or -1.
    COTAN_SHARED Index target(Index position, Index tap) const {
      const Index span = position + before - tap * dilation;
      return span >= 0 && span % stride == 0 && span / stride < output ? span / stride : -1;
    }
  };
  using Place = std::array<Index, 3>;

  explicit Slide(const detail_::Window& window)
      : inputs(element_count(window.input)), taps(element_count(window.kernel)), outputs(element_count(window.output)) {
    for (int i = 0; i < window.input.size(); ++i) {
      axes.at(3 - window.input.size() + i) = {window.input[i],  window.kernel[i], window.stride[i], window.dilation[i],
                                              window.before[i], window.after[i],  window.output[i]};
    }
  }

  COTAN_SHARED static Place unravel(Index number, const Divisor& rows, const Divisor& columns) {
    return {number / columns / rows, number / columns % rows, number % columns};
  }
  COTAN_SHARED Place output_place(Index pixel) const { return unravel(pixel, axes[1].output, axes[2].output); }

  /// The input pixel under one tap of an output pixel's window, or -1.
  COTAN_SHARED Index source(const Place& at, const Place& tap) const {
    Index pixel = 0;
    for (int i = 0; i < 3; ++i) {
      const Index position = axes[i].source(at[i], tap[i]);
      if (!axes[i].holds(position)) return -1;
      pixel = pixel * axes[i].input + position;
    }
    return pixel;
  }

  /// Calls `visit(tap, input pixel)` for each real pixel in an output pixel's window, in order.
  template <class Visit>
  COTAN_SHARED void for_each_source(Index pixel, const Visit& visit) const {
    const Place at = output_place(pixel);
    for_each_tap([&](Index number, const Place& tap) {
      if (const Index found = source(at, tap); found >= 0) visit(number, found);
    });
  }

  /// Calls `visit(tap, output pixel)` for each window that covers an input pixel.
  template <class Visit>
  COTAN_SHARED void for_each_target(Index pixel, const Visit& visit) const {
    const Place at = unravel(pixel, axes[1].input, axes[2].input);
    for_each_tap([&](Index number, const Place& tap) {
      Index found = 0;
      for (int i = 0; i < 3; ++i) {
        const Index position = axes[i].target(at[i], tap[i]);
        if (position < 0) return;
        found = found * axes[i].output + position;
      }
      visit(number, found);
    });
  }

  /// How many real pixels an output pixel's window has, or how many with the padding.
  COTAN_SHARED Index count(Index pixel, bool with_padding) const {
    const Place at = output_place(pixel);
    Index product = 1;
    for (int i = 0; i < 3; ++i) {
      Index along = 0;
      for (Index tap = 0; tap < axes[i].kernel; ++tap) {
        const Index position = axes[i].source(at[i], tap);
        if (with_padding ? position < axes[i].input + axes[i].after : axes[i].holds(position)) ++along;
      }
      product *= along;
    }
    return product;
  }

  template <class Visit>
  COTAN_SHARED void for_each_tap(const Visit& visit) const {
    Index number = 0;
    for (Index i = 0; i < axes[0].kernel; ++i) {
      for (Index j = 0; j < axes[1].kernel; ++j) {
        for (Index k = 0; k < axes[2].kernel; ++k) visit(number++, Place{i, j, k});
      }
    }
  }

  std::array<Axis, 3> axes{};
  Divisor inputs, taps, outputs;
};

}  // namespace cotan::cuda
