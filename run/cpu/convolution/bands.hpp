// A convolution works band by band. A band is a few images, or some rows of one. What its windows cover is copied, with
// zeros for the padding, so that it is in the cache and no kernel has to look out for an edge.
#pragma once

#include <cotan/run/cpu/convolution.hpp>
#include <cotan/run/cpu/elementwise.hpp>

namespace cotan::cpu {

/// How windows move along one axis. Window i reads the source at `i * stride` plus each offset, and gives the `scale`
/// pixels of the result from `i * scale`.
struct Slide {
  /// From x to y or, for the gradient of x, from y to x. Then the stride becomes the scale.
  Slide(const ConvolutionSizes& sizes, int axis);
  /// Along the batch.
  explicit Slide(Index images) : source(images), result(images) {}

  /// How many windows give the pixels that are `phase` into a scale.
  Index windows(Index phase = 0) const { return (result - phase + scale - 1) / scale; }

  Index source, result;
  Index stride = 1, scale = 1;
  std::vector<Index> offsets{0};
  /// For each offset, the one pixel of the scale that it adds to.
  std::vector<Index> phases{0};
};

/// The first is along the batch.
std::vector<Slide> slides_of(const ConvolutionSizes& sizes);

class Bands {
 public:
  /// There are about `most_windows` in a band, and the bands can be shared evenly between `parts` threads.
  /// In the copy, pixels are `pixel_pitch` apart.
  Bands(const std::vector<Slide>& slides, Index source_channels, Index pixel_pitch, Index result_channels,
        Index most_windows, Index parts);

  /// Its first window and its count of them, along the batch and along the first axis of an image.
  struct Band {
    Index image, images;
    Index row, rows;
    /// Its elements in the result.
    Index first, last;
  };

  Index count() const { return bands_along(0) * bands_along(1); }
  Band operator[](Index number) const;

  /// The elements of the copy.
  Index size() const { return axes_[0].pitch * axes_[0].length; }
  template <class T>
  void copy(const Band& band, const T* source, T* padded, BlockFunction copy_block) const;

  struct Axis : Slide {
    /// The most windows that a band has.
    Index extent = 0;
    /// How many elements apart neighbouring windows are in the copy, and where each offset is from its window.
    Index window_pitch = 0;
    std::vector<Index> places{};
    /// How many elements apart neighbouring pixels are in the source, the copy and the result.
    Index source_pitch = 0, pitch = 0, result_pitch = 0;
    /// The copy is a run of `length` pixels, `step` apart in the source, from each of the `starts`.
    std::vector<Index> starts{};
    Index length = 0, step = 1;
  };

  const std::vector<Axis>& axes() const { return axes_; }

 private:
  Index bands_along(int axis) const { return (axes_[axis].windows() + axes_[axis].extent - 1) / axes_[axis].extent; }

  template <class T>
  void copy_along(std::size_t number, const Band& band, const T* from, T* to, BlockFunction copy_block) const;

  std::vector<Axis> axes_;
};

}  // namespace cotan::cpu
