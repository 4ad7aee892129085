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

inline Index weight_count(const ConvolutionSizes& sizes) {
  return sizes.outputs * element_count(sizes.window.kernel) * (sizes.inputs / sizes.groups);
}

inline bool is_depthwise(const ConvolutionSizes& sizes) {
  return sizes.groups > 1 && sizes.groups == sizes.inputs && sizes.groups == sizes.outputs;
}

/// How far apart in w the weights of one tap are: for neighbouring channels of the source, of the result, and groups.
struct WeightSteps {
  explicit WeightSteps(const ConvolutionSizes& sizes)
      : column_step(weight_count(sizes) / sizes.outputs), group_step(weight_count(sizes) / sizes.groups) {
    if (sizes.unknown == Unknown::x && !is_depthwise(sizes)) std::swap(row_step, column_step);
  }

  Index row_step = 1;
  Index column_step, group_step;
};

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
  virtual void convolve(const Bands::Band& band, const T* padded, const T* packed, Result<T> result,
                        T* scratch) const = 0;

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
template <class T>
std::unique_ptr<Convolver<T>> planar_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts);
std::unique_ptr<Convolver<float>> winograd_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts);

/// Whether the planar method is faster than the direct one, with so many lanes in a vector.
bool gains_from_planes(const ConvolutionSizes& sizes, Index lanes);

}  // namespace cotan::cpu
