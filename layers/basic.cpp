#include <cotan/layers/basic.hpp>
#include <cotan/layers/detail/sequences.hpp>
#include <cotan/layers/initializers.hpp>
#include <cotan/ops/convolution.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/math/window.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/sequence.hpp>

namespace cotan {
namespace {

/// The parameters of a layer whose outputs are weighted sums.
struct Weighted {
  Weighted(const char* layer, Index count, bool with_bias, Initializer given)
      : outputs(count), has_bias(with_bias), initializer(std::move(given)) {
    require(outputs > 0, layer, ": needs at least one output, not ", outputs);
  }

  void members(Members& list) {
    list("weight", weight);
    if (has_bias) list("bias", bias);
  }

  /// The weight, and the bias, which may be empty.
  std::pair<Var, Var> in_graph_of(const Var& x, const Shape& shape) const {
    x.graph().require(is_floating(x.dtype()), "the input must be floating-point, not ", x.type());
    const Initializer usual = init::for_fan_in(element_count(shape.slice(1, shape.size())));
    return {x.graph().parameter(weight, {x.dtype(), shape}, initializer ? initializer : usual),
            has_bias ? x.graph().parameter(bias, {x.dtype(), {outputs}}, usual) : Var()};
  }

  Index outputs;
  bool has_bias;
  Initializer initializer;
  Parameter weight, bias;
};

struct LinearBody : Weighted {
  Var forward(const Var& x) const {
    const auto [w, b] = in_graph_of(x, {outputs, x.size(-1)});
    return linear(x, w, b);
  }
};

void require_images(const Var& x, int spatial_axes) {
  x.graph().require(x.rank() == spatial_axes + 2, "a ", spatial_axes, "-D layer needs ", spatial_axes + 2,
                    " axes, with the batch and the channels, not ", x.type());
}

/// Checks what can be checked before there is an image.
detail_::Window trial_window(const char* layer, int axes, const Sizes& kernel, const Sizes& stride,
                             const Sizes& padding, const Sizes& dilation) {
  try {
    return detail_::Window::on_any_image(axes, kernel, stride, padding, dilation);
  } catch (const Error& error) {
    fail(layer, ": ", error.what());
  }
}

struct ConvBody : Weighted {
  ConvBody(int axes, Index count, const ConvOptions& given, std::optional<Sizes> given_output_padding = {})
      : Weighted("Conv", count, given.bias, given.initializer),
        kernel(trial_window("Conv", axes, given.kernel, given.stride, given.padding, given.dilation).kernel),
        options{given.stride, given.padding, given.dilation, given.groups, given.layout},
        output_padding(given_output_padding),
        causal(given.causal) {
    require(!causal || (axes == 1 && std::ranges::max(given.padding) == 0 &&
                        std::ranges::max(output_padding.value_or(0)) == 0),
            "Conv: only a Conv1d or a ConvTranspose1d without other padding can be causal");
    require(given.groups > 0 && count % given.groups == 0, "Conv: ", count, " outputs do not fall into ", given.groups,
            " groups");
  }

  Var forward(const Var& x) const {
    require_images(x, kernel.size());
    const Index inputs = detail_::ImageShape(x.shape(), options.layout).channels;
    Shape shape = output_padding ? Shape{inputs, outputs / options.groups} : Shape{outputs, inputs / options.groups};
    for (const Index size : kernel) shape.push_back(size);
    const auto [w, b] = in_graph_of(x, shape);
    if (causal) return looking_back(x, w, b);
    return output_padding ? transposed_convolution(x, w, b, options, *output_padding) : convolution(x, w, b, options);
  }

  /// The result has as many steps as x, times or over the stride.
  Var looking_back(const Var& x, const Var& w, const Var& b) const {
    const Index reach = (kernel[0] - 1) * options.dilation[0];
    const Index axis = options.layout == Layout::channels_last ? 1 : 2;
    const Index stride = options.stride[0];
    const Index steps = x.size(axis);
    ConvolutionOptions padded = options;
    if (output_padding) {
      padded.padding = {0, reach};
      return transposed_convolution(x, w, b, padded, stride - 1);
    }
    padded.padding = {reach, steps == 0 ? 1 : 0};  // which is too short for the kernel
    const Var y = convolution(x, w, b, padded);
    return steps == 0 ? slice(y, axis, {0, 0}) : y;
  }

  Shape kernel;
  ConvolutionOptions options;
  std::optional<Sizes> output_padding;  // only a transposed one has it
  bool causal;
};

auto pooling(decltype(max_pool)* pool, int axes, const Sizes& kernel, const PoolOptions& options) {
  trial_window("pooling", axes, kernel, options.stride.empty() ? kernel : options.stride, options.padding,
               options.dilation);
  return [=](const Var& x) {
    require_images(x, axes);
    return pool(x, kernel, options);
  };
}

struct DropoutBody {
  explicit DropoutBody(double given_rate, std::optional<Layout> given_images = {})
      : rate(given_rate), images(given_images) {
    require(0 <= rate && rate < 1, "Dropout: the rate must be in [0, 1), not ", rate);
  }

  void members(Members& list) { list("random", random); }
  Var forward(const Var& x) const {
    return dropout(x, rate, random, images ? detail_::spatial_axes_of("SpatialDropout", x, *images) : Axes());
  }

  double rate;
  std::optional<Layout> images;
  Random random;
};

struct EmbeddingBody {
  Type type;
  Initializer initializer;
  Parameter weight{};

  void members(Members& list) { list("weight", weight); }
  Var forward(const Var& indices) const {
    return embedding(indices.graph().parameter(weight, type, initializer), indices);
  }
};

/// Both take x with zeros for its padding.
Var mean_of_steps(const Var& x, const Var& lengths) {
  return sum(x, {1}) / cast(reshape(maximum(lengths, 1), {x.size(0), 1}), x.dtype());
}

Var max_of_steps(const Var& x, const Var& lengths) {
  const Var is_real = reshape(sequence_mask(maximum(lengths, 1), x.size(1)), {x.size(0), x.size(1), 1});
  return max(where(is_real, x, -std::numeric_limits<double>::infinity()), {1});
}

struct SequencePoolBody {
  static constexpr bool takes_lengths = true;
  Var (*pool)(const Var& x, const Var& lengths);
  decltype(global_max_pool)* pool_of_all;

  Var forward(const Vars& inputs) const {
    const Var& x = inputs[0];
    const Graph& graph = x.graph();
    graph.require(inputs.size() <= 2 && detail_::is_sequence(x),
                  "it takes floats [samples, steps, features] and perhaps their lengths, not (", types_of(inputs), ")");
    if (inputs.size() == 2) return pool(zero_padding(x, inputs[1]), inputs[1]);
    return x.size(1) == 0 ? sum(x, {1}) : pool_of_all(x, Layout::channels_last);
  }
};

struct ResidualBody {
  Layer body, shortcut;

  void members(Members& list) {
    list("body", body);
    list("shortcut", shortcut);
  }
  /// A second input is the lengths.
  Var forward(const Vars& inputs) const {
    const Var& x = inputs[0];
    const bool has_lengths = inputs.size() == 2 && (detail_::takes_lengths(body) || detail_::takes_lengths(shortcut));
    x.graph().require(inputs.size() == 1 || has_lengths, "Residual does not take ", inputs.size(), " inputs");
    const auto call = [&](const Layer& way) {
      return has_lengths && detail_::takes_lengths(way) ? way(x, inputs[1]) : way(x);
    };
    const Var long_way = call(body);
    const Var short_way = call(shortcut);
    x.graph().require(long_way.type() == short_way.type(), "the body gives ", long_way.type(), " and the shortcut ",
                      short_way.type(), ": give it a shortcut that fits");
    return long_way + short_way;
  }
};

}  // namespace

Linear::Linear(Index outputs, const LinearOptions& options)
    : Layer(LinearBody{{"Linear", outputs, options.bias, options.initializer}}, "Linear") {}

template <int SpatialAxes>
Conv<SpatialAxes>::Conv(Index outputs, const ConvOptions& options)
    : Layer(ConvBody(SpatialAxes, outputs, options), message("Conv", SpatialAxes, "d")) {}

template <int SpatialAxes>
ConvTranspose<SpatialAxes>::ConvTranspose(Index outputs, const ConvOptions& options, const Sizes& output_padding)
    : Layer(ConvBody(SpatialAxes, outputs, options, output_padding), message("ConvTranspose", SpatialAxes, "d")) {}

template <int SpatialAxes>
MaxPool<SpatialAxes>::MaxPool(const Sizes& kernel, const PoolOptions& options)
    : Layer(pooling(max_pool, SpatialAxes, kernel, options), message("MaxPool", SpatialAxes, "d")) {}

template <int SpatialAxes>
AveragePool<SpatialAxes>::AveragePool(const Sizes& kernel, const PoolOptions& options)
    : Layer(pooling(average_pool, SpatialAxes, kernel, options), message("AveragePool", SpatialAxes, "d")) {}

template struct Conv<1>;
template struct Conv<2>;
template struct Conv<3>;
template struct ConvTranspose<1>;
template struct ConvTranspose<2>;
template struct ConvTranspose<3>;
template struct MaxPool<1>;
template struct MaxPool<2>;
template struct MaxPool<3>;
template struct AveragePool<1>;
template struct AveragePool<2>;
template struct AveragePool<3>;

GlobalMaxPool::GlobalMaxPool(Layout layout)
    : Layer([=](const Var& x) { return global_max_pool(x, layout); }, "GlobalMaxPool") {}

GlobalAveragePool::GlobalAveragePool(Layout layout)
    : Layer([=](const Var& x) { return global_average_pool(x, layout); }, "GlobalAveragePool") {}

SequenceMaxPool::SequenceMaxPool() : Layer(SequencePoolBody{max_of_steps, global_max_pool}, "SequenceMaxPool") {}

SequenceAveragePool::SequenceAveragePool()
    : Layer(SequencePoolBody{mean_of_steps, global_average_pool}, "SequenceAveragePool") {}

Upsample::Upsample(const Sizes& factor, const UpsampleOptions& options)
    : Layer([=](const Var& x) { return upsample(x, factor, options); }, "Upsample") {}

Dropout::Dropout(double rate) : Layer(DropoutBody(rate), "Dropout") {}

SpatialDropout::SpatialDropout(double rate, Layout layout) : Layer(DropoutBody(rate, layout), "SpatialDropout") {}

Embedding::Embedding(Index entries, Index width, const EmbeddingOptions& options)
    : Layer(
          EmbeddingBody{{options.dtype, {entries, width}}, options.initializer ? options.initializer : init::normal(1)},
          "Embedding") {
  require(entries > 0 && width > 0 && is_floating(options.dtype), "Embedding: cannot have a table of ",
          Type{options.dtype, {entries, width}});
}

Residual::Residual(Layer body, Layer shortcut)
    : Layer(ResidualBody{std::move(body), std::move(shortcut)}, "Residual") {}

Reshape::Reshape(const Shape& sample)
    : Layer(
          [=](const Var& x) {
            Shape shape{x.size(0)};
            for (const Index size : sample) shape.push_back(size);
            return reshape(x, shape);
          },
          "Reshape") {}

Flatten::Flatten() : Layer([](const Var& x) { return flatten(x); }, "Flatten") {}

}  // namespace cotan
