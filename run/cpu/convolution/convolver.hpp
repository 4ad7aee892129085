// What an algorithm does for one band, on one thread.
#pragma once

#include <cotan/run/cpu/convolution/bands.hpp>
#include <cotan/run/cpu/matmul.hpp>

namespace cotan::cpu {

/// The channels of the images that a convolution reads windows of, and of the others.
inline Index source_channels(const ConvolutionSizes& sizes) {
  return sizes.unknown == Unknown::x ? sizes.outputs : sizes.inputs;
}
inline Index result_channels(const ConvolutionSizes& sizes) {
  return sizes.unknown == Unknown::x ? sizes.inputs : sizes.outputs;
}

/// Where a band's result starts. The bias and the ReLU are for the direct method alone.
template <class T>
struct Result {
  T* data;
  const T* bias;
  bool rectified;
};

template <class T>
class Convolver {
 public:
  explicit Convolver(Bands cut) : bands(std::move(cut)) {}
  Convolver(const Convolver&) = delete;
  Convolver& operator=(const Convolver&) = delete;
  virtual ~Convolver() = default;

  /// Writes one of the `panels` of the packed weights.
  virtual void pack(Index panel, const T* w, T* packed) const = 0;
  /// y, or the gradient of x.
  virtual void convolve(const Bands::Band& band, const T* padded, const T* packed, Result<T> result, T* scratch) const = 0;

  /// The gradient of the weights gathers in `scratch`, from the first band on, until `finish`.
  virtual void gather(const Bands::Band& band, const T* padded, const T* y, bool is_first, T* scratch) const = 0;
  /// Returns whether the result is accurate. That of the direct method always is.
  virtual bool finish(T* scratch, T* w) const = 0;

  Bands bands;
  Index panels = 0;
  /// In elements.
  Index packed_size = 0, scratch_size = 0;
};

/// The bands are for `parts` threads.
template <class T>
std::unique_ptr<Convolver<T>> direct_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts);
std::unique_ptr<Convolver<float>> winograd_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts);

}  // namespace cotan::cpu
