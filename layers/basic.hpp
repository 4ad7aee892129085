// The everyday layers. None is told the size of its input: parameters take their shapes and their dtype from the first
// one. They have PyTorch's names and layouts. Options that make no sense are refused at construction where they can be.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/ops/pooling.hpp>
#include <cotan/ops/upsample.hpp>

namespace cotan {

struct LinearOptions {
  bool bias = true;
  /// For the weight; `init::for_fan_in` otherwise.
  Initializer initializer{};
};

/// Acts on the last axis. It has `weight`[outputs, inputs] and `bias`[outputs].
struct Linear : Layer {
  explicit Linear(Index outputs, const LinearOptions& options = {});
};

/// See ConvolutionOptions.
struct ConvOptions {
  Sizes kernel = 3;
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes dilation = 1;
  Index groups = 1;
  bool bias = true;
  Layout layout = Layout::channels_first;
  Initializer initializer{};
  /// For Conv1d, instead of `padding`: output t sees the inputs up to t * stride, and none after. For
  /// ConvTranspose1d: it sees those up to t / stride, and each input gives `stride` outputs.
  /// Beside recurrent or attention layers, which have the steps second, it needs `Layout::channels_last`.
  bool causal = false;
};

/// It has `weight`[outputs, inputs / groups, kernel...] and `bias`[outputs].
template <int SpatialAxes>
struct Conv : Layer {
  explicit Conv(Index outputs, const ConvOptions& options = {});

  /// `{5, 5}` would be a kernel and a stride. Write `{.kernel = {5, 5}}`.
  template <std::integral T>
  Conv(Index outputs, std::initializer_list<T> unnamed) = delete;
};

/// It has `weight`[inputs, outputs / groups, kernel...] and `bias`[outputs]. See `transposed_convolution`.
template <int SpatialAxes>
struct ConvTranspose : Layer {
  explicit ConvTranspose(Index outputs, const ConvOptions& options = {}, const Sizes& output_padding = 0);

  template <std::integral T>
  ConvTranspose(Index outputs, std::initializer_list<T> unnamed, const Sizes& output_padding = 0) = delete;
};

template <int SpatialAxes>
struct MaxPool : Layer {
  explicit MaxPool(const Sizes& kernel, const PoolOptions& options = {});
};

template <int SpatialAxes>
struct AveragePool : Layer {
  explicit AveragePool(const Sizes& kernel, const PoolOptions& options = {});
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;
using MaxPool1d = MaxPool<1>;
using MaxPool2d = MaxPool<2>;
using MaxPool3d = MaxPool<3>;
using AveragePool1d = AveragePool<1>;
using AveragePool2d = AveragePool<2>;
using AveragePool3d = AveragePool<3>;

/// Both give [samples, channels].
struct GlobalMaxPool : Layer {
  explicit GlobalMaxPool(Layout layout = Layout::channels_first);
};
struct GlobalAveragePool : Layer {
  explicit GlobalAveragePool(Layout layout = Layout::channels_first);
};

/// Both reduce [samples, steps, features] to [samples, features]. A second input is the lengths: the padding is then
/// left out, and a sample with no steps gives zeros.
struct SequenceMaxPool : Layer {
  SequenceMaxPool();
};
struct SequenceAveragePool : Layer {
  SequenceAveragePool();
};

struct Upsample : Layer {
  explicit Upsample(const Sizes& factor, const UpsampleOptions& options = {});
};

/// Zeroes each element with probability `rate` in training. It owns its random counter, so all programs of a model
/// draw from one sequence.
struct Dropout : Layer {
  explicit Dropout(double rate);
};

/// The same for whole channels of images.
struct SpatialDropout : Layer {
  explicit SpatialDropout(double rate, Layout layout = Layout::channels_first);
};

struct EmbeddingOptions {
  DType dtype = DType::f32;
  /// Standard normal draws otherwise.
  Initializer initializer{};
};

/// Turns i64 numbers into rows of `weight`[entries, width].
struct Embedding : Layer {
  Embedding(Index entries, Index width, const EmbeddingOptions& options = {});
};

/// body(x) + shortcut(x). The two must have one shape. It passes lengths on as a Sequential does.
struct Residual : Layer {
  explicit Residual(Layer body, Layer shortcut = Sequential{});
};

/// Gives each sample this shape.
struct Reshape : Layer {
  explicit Reshape(const Shape& sample);
};

/// Merges all axes but the first.
struct Flatten : Layer {
  Flatten();
};

}  // namespace cotan
