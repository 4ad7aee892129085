// The operators that make up layers.
#include <cmath>
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/ops/batch_norm.hpp>
#include <cotan/ops/convolution.hpp>
#include <cotan/ops/math/window.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/pooling.hpp>
#include <cotan/ops/sample_norm.hpp>

namespace cotan::detail_::operators {
namespace {

Sizes as_sizes(const Dims& dims) { return Sizes{std::span(dims.begin(), dims.end())}; }

/// A node's window, with the padding that its `pads` give.
struct Geometry {
  Geometry(N n, const Dims& kernel)
      : pixels(ImageShape(n.x().shape(), Layout::channels_first).pixels),
        window(Window::on_any_image(pixels.size(), kernel, n.dims("strides", -1, Dims{1}), n.dims("pads", -1, Dims{0}),
                                    n.dims("dilations", -1, Dims{1}))),
        automatic(n.text("auto_pad", "NOTSET")) {
    require(automatic == "NOTSET" || automatic == "VALID" || same(), "its auto_pad is ", automatic);
  }

  bool same() const { return automatic == "SAME_UPPER" || automatic == "SAME_LOWER"; }
  Index extent(int axis) const { return (window.kernel[axis] - 1) * window.dilation[axis] + 1; }

  void share_padding(int axis, Index total) {
    window.before[axis] = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.after[axis] = total - window.before[axis];
  }

  /// For a convolution or a pool, "same" means ceil(pixels / stride) outputs.
  Geometry& padded_to_same() {
    for (int axis = 0; same() && axis < pixels.size(); ++axis) {
      const Index last_start = (pixels[axis] - 1) / window.stride[axis] * window.stride[axis];
      share_padding(axis, std::max<Index>(last_start + extent(axis) - pixels[axis], 0));
    }
    return *this;
  }

  ConvolutionOptions options(Index groups = 1) const {
    Sizes padding = as_sizes(window.before);
    for (const Index size : window.after) padding.push_back(size);
    return {as_sizes(window.stride), padding, as_sizes(window.dilation), groups};
  }

  Shape pixels;
  Window window;
  std::string automatic;
};

Dims kernel_of(N n) {
  const Dims kernel = n.x(1).shape().slice(std::min(2, n.x(1).rank()), n.x(1).rank());
  require(n.dims("kernel_shape", -1, kernel) == kernel, "its kernel_shape is not that of its weight, ", kernel);
  return kernel;
}

Vars conv(N n) {
  return {convolution(n.x(), n.x(1), n.optional(2),
                      Geometry(n, kernel_of(n)).padded_to_same().options(n.integer("group", 1)))};
}

Vars conv_transpose(N n) {
  Geometry geometry(n, kernel_of(n));
  const int axes = geometry.pixels.size();
  Dims extra = per_axis(n.dims("output_padding", -1, Dims{0}), axes, 0, "output padding");
  const Shape given = n.dims("output_shape", -1, Shape());
  require(given.empty() || given.size() >= axes, "its output_shape ", given, " does not fit ", axes, " spatial axes");
  for (int axis = 0; (geometry.same() || !given.empty()) && axis < axes; ++axis) {
    const Index stretched = element_count({geometry.pixels[axis], geometry.window.stride[axis]});
    const Index wanted = given.empty() ? stretched : element_count({given[given.size() - axes + axis]});
    const Index surplus = stretched - geometry.window.stride[axis] + geometry.extent(axis) + extra[axis] - wanted;
    geometry.share_padding(axis, std::max<Index>(surplus, 0));
    extra[axis] -= std::min<Index>(surplus, 0);
  }
  return {
      transposed_convolution(n.x(), n.x(1), n.optional(2), geometry.options(n.integer("group", 1)), as_sizes(extra))};
}

OnnxOperator pooling(decltype(max_pool)* pool) {
  const auto build = [=](N n) {
    const Dims kernel = n.dims("kernel_shape");
    const ConvolutionOptions window = Geometry(n, kernel).padded_to_same().options();
    const bool round_up = n.flag("ceil_mode") && n.text("auto_pad", "NOTSET") == "NOTSET";
    return Vars{pool(n.x(), as_sizes(kernel),
                     {window.stride, window.padding, window.dilation, round_up, n.flag("count_include_pad")})};
  };
  return {
      build,
      {"auto_pad", "ceil_mode", "count_include_pad", "dilations", "kernel_shape", "pads", "storage_order", "strides"}};
}

OnnxOperator global_pooling(decltype(global_max_pool)* pool) {
  return {[=](N n) {
    const Var y = pool(n.x(), Layout::channels_first);
    return Vars{reshape(y, reduced_shape(n.x().shape(), spatial_axes(n.x().rank(), Layout::channels_first)))};
  }};
}

Vars gemm(N n) {
  require((n.x(0).rank() == 2 || (n.opset >= 29 && n.x(0).rank() > 0)) && n.x(1).rank() == 2, "it needs two matrices");
  const auto operand = [&](int i, const char* name) { return n.flag(name) ? transpose(n.x(i)) : n.x(i); };
  const Var product = matrix_product(operand(0, "transA"), operand(1, "transB"));
  const double alpha = n.number("alpha", 1);
  const double beta = n.optional(2).has_value() ? n.number("beta", 1) : 0;
  const bool whole = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const auto scaled = [&](V x, double factor) {
    const Var term = whole ? x : as_float(x);
    return factor == 1 ? term : factor * term;
  };
  const Var y = scaled(product, alpha);
  return {cast(beta == 0 ? y : y + scaled(n.x(2), beta), product.dtype())};  // as in BLAS, C is then not read
}

Vars batch_normalization(N n) {
  const auto operand = [&](int i) { return cast(n.x(i), compute_dtype(n.x().dtype())); };
  const Var x = n.x().rank() == 1 ? reshape(n.x(), {n.x().size(), 1}) : n.x();
  const NormOptions options{.scale = operand(1),
                            .shift = operand(2),
                            .axes = n.flag("spatial", true) ? NormAxes::all_but(1) : NormAxes::per_activation(),
                            .epsilon = n.number("epsilon", 1e-5),
                            .allow_single = true};
  const Running running{
      .mean = operand(3), .variance = operand(4), .batch_weight = 1 - n.number("momentum", 0.9), .biased = true};
  const bool training = n.settings.train_norms || (n.opset >= 14 ? n.flag("training_mode") : n.proto.output_size() > 1);
  if (!training || n.frozen || n.graph.phase() == Phase::inference)
    return {reshape(batch_norm_inference(x, options, running), n.x().shape()), n.x(3), n.x(4)};
  const Normalized out = batch_norm(x, options, running);
  return {reshape(out.y, n.x().shape()), cast(out.running.mean, n.x(3).dtype()),
          cast(out.running.variance, n.x(4).dtype())};
}

Vars layer_normalization(N n) {
  const Var& x = n.x();
  const Axes axes = all_axes(x.rank()).slice(axis_of(n, -1), x.rank());
  const Normalized out =
      batch_norm(x, {.axes = NormAxes::only(axes), .epsilon = n.number("epsilon", 1e-5), .allow_single = true});
  const auto statistic = [&](const Var& value) {
    return cast(reshape(value, reduced_shape(x.shape(), axes)),
                dtype_from_onnx(n.integer("stash_type", 1)).value_or(DType::f32));
  };
  return {n.optional(2).has_value() ? out.y * n.x(1) + n.x(2) : out.y * n.x(1), statistic(out.mean),
          statistic(out.inverse_std)};
}

Vars rms_normalization(N n) {
  const Var y = rms_norm(n.x(), n.x().rank() - axis_of(n, -1), {.epsilon = n.number("epsilon", 1e-5)});
  return {cast(y, n.x(1).dtype()) * n.x(1)};
}

Vars group_normalization(N n) {
  const Index groups = n.integer("num_groups");
  const auto per_channel = [&](const Var& given) {  // before opset 21 there is one for each group
    if (n.opset >= 21 || groups <= 0) return given;
    return reshape(broadcast_to(reshape(given, {groups, 1}), {groups, n.x().size(1) / groups}), {-1});
  };
  return {group_norm(n.x(), groups, {per_channel(n.x(1)), per_channel(n.x(2)), n.number("epsilon", 1e-5)})};
}

Vars dropped_out(N n) {
  const Var& x = n.x();
  const double rate = n.known(1).value_or(full({}, 0.5)).item();
  if (n.known(2).value_or(zeros({})).item() == 0)
    return {x, cast(full_like(x, 1), n.opset >= 10 ? DType::boolean : x.dtype())};
  const Var factors = dropout(full_like(x, 1), rate, n.settings.random);
  return {x * factors, factors > 0};
}

/// It has its input's type, or the one that its attributes give.
Type type_of_draw(N n) {
  const Type given = n.inputs.empty() ? Type{DType::f32, n.dims("shape")} : n.x().type();
  return {dtype_from_onnx(n.integer("dtype", dtype_to_onnx(given.dtype))).value(), given.shape};
}

Vars uniform_draw(N n) {
  const Type type = type_of_draw(n);
  const double low = n.number("low", 0);
  return {low + (n.number("high", 1) - low) * n.settings.random.uniform(n.graph, type.shape, type.dtype)};
}

Vars normal_draw(N n) {
  const Type type = type_of_draw(n);
  return {n.number("mean", 0) + n.number("scale", 1) * n.settings.random.normal(n.graph, type.shape, type.dtype)};
}

Vars class_draws(N n) {
  require(n.x().rank() == 2, "its input must be [batch, classes]");
  const Shape rows{n.x().size(0), listable(n.integer("sample_size", 1)), n.x().size(1)};
  return {n.settings.random.categorical(broadcast_to(stack({n.x()}, 1), rows))};
}

}  // namespace

// The kernels take only floats. In f64, digits of 13 bits have exact sums of up to 2^27 products.
Var matrix_product(V a, V b) {
  if (!is_integer(a) || !is_integer(b)) return matmul(a, b);
  constexpr int bits = 13;
  constexpr int digits = 5;
  const auto digits_of = [](Var rest) {
    Vars all;
    for (int i = 0; i < digits; ++i) {
      const Var higher = rest / (1 << bits);
      all.push_back(as_float(rest - higher * (1 << bits)));
      rest = higher;
    }
    return all;
  };
  const Vars left = digits_of(a);
  const Vars right = digits_of(b);
  Var total = a.graph().constant(0, DType::i64);
  for (int i = 0; i < digits; ++i) {
    for (int j = 0; i + j < digits; ++j)  // the others wrap round to 0
      total += cast(matmul(left[i], right[j]), DType::i64) * (Index{1} << (bits * (i + j)));
  }
  return total;
}

OnnxOperators layers() {
  return {
      {"Conv", {conv, {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}}},
      {"ConvTranspose",
       {conv_transpose,
        {"auto_pad", "dilations", "group", "kernel_shape", "output_padding", "output_shape", "pads", "strides"}}},
      {"MaxPool", pooling(max_pool)},
      {"AveragePool", pooling(average_pool)},
      {"GlobalMaxPool", global_pooling(global_max_pool)},
      {"GlobalAveragePool", global_pooling(global_average_pool)},
      {"MatMul", {[](N n) { return Vars{matrix_product(n.x(0), n.x(1))}; }}},
      {"Gemm", {gemm, {"alpha", "beta", "transA", "transB"}}},
      {"BatchNormalization", {batch_normalization, {"epsilon", "momentum", "spatial", "training_mode"}, {}, 3}},
      {"LayerNormalization", {layer_normalization, {"axis", "epsilon", "stash_type"}, {}, 3}},
      {"RMSNormalization", {rms_normalization, {"axis", "epsilon", "stash_type"}}},
      {"GroupNormalization", {group_normalization, {"epsilon", "num_groups", "stash_type"}}},
      {"InstanceNormalization",
       {[](N n) {
          return Vars{instance_norm(n.x(), {n.x(1), n.x(2), n.number("epsilon", 1e-5)})};
        },
        {"epsilon"}}},
      {"RandomUniform", {uniform_draw, {"dtype", "high", "low", "seed", "shape"}}},
      {"RandomUniformLike", {uniform_draw, {"dtype", "high", "low", "seed"}}},
      {"RandomNormal", {normal_draw, {"dtype", "mean", "scale", "seed", "shape"}}},
      {"RandomNormalLike", {normal_draw, {"dtype", "mean", "scale", "seed"}}},
      {"Multinomial", {class_draws, {"dtype", "sample_size", "seed"}}},
      {"Dropout", {dropped_out, {"ratio", "seed"}, {1, 2}, 2}},
  };
}

}  // namespace cotan::detail_::operators
