#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan {

using detail_::Convolution;
using detail_::ImageShape;
using detail_::Unknown;

std::string Convolution::name() const {
  constexpr std::array names{"convolution input gradient", "convolution weight gradient", "convolution"};
  return names.at(static_cast<std::size_t>(unknown));
}

detail_::ConvolutionSizes Convolution::sizes(const Types& inputs) const {
  const Shape& x_shape = unknown == Unknown::x ? shape : inputs[0].shape;
  const Shape& w_shape = unknown == Unknown::w ? shape : inputs[weights_input(unknown)].shape;
  const ImageShape x(x_shape, options.layout);
  require(w_shape.size() == x_shape.size(), "the weight must have as many axes as the images");
  const ImageShape w(w_shape, options.layout);
  require(options.groups > 0, "there must be at least one group, not ", options.groups);
  require(x.channels % options.groups == 0 && w.batch % options.groups == 0, x.channels, " input and ", w.batch,
          " output channels do not fall into ", options.groups, " groups");
  require(w.channels == x.channels / options.groups, "the weight is for ", w.channels * options.groups,
          " input channels, but the images have ", x.channels);
  return {unknown, x.batch,        x.channels,
          w.batch, options.groups, Window(x.pixels, w.pixels, options.stride, options.padding, options.dilation)};
}

Types Convolution::setup(const Types& inputs) const {
  const DType dtype = require_floating(inputs);
  const detail_::ConvolutionSizes all = sizes(inputs);
  if (unknown != Unknown::y) return {{dtype, shape}};
  ImageShape y(inputs[0].shape, options.layout);
  y.channels = all.outputs;
  y.pixels = all.window.output;
  return {{dtype, y.in(options.layout)}};
}

// Put the output's gradient in the output's place. The gradient of each input is then the op that computes that one.
Vars Convolution::bprop(const Adjoint& g) const {
  Vars all = g.inputs();
  all.insert(all.begin() + static_cast<Index>(unknown), g.dy());
  Vars gradients;
  for (const Unknown wanted : {Unknown::x, Unknown::w, Unknown::y}) {
    if (wanted == unknown) continue;
    Vars others = all;
    const auto place = others.begin() + static_cast<Index>(wanted);
    const Shape result = wanted == Unknown::y ? Shape() : place->shape();
    others.erase(place);
    gradients.push_back(apply(Convolution{options, wanted, result}, others));
  }
  return gradients;
}

std::optional<Vars> Convolution::lower(const Vars& inputs) const {
  if (options.layout == Layout::channels_last) return std::nullopt;
  const Axes order = channels_last_order(inputs[0].rank());
  Convolution last = *this;
  last.options.layout = Layout::channels_last;
  if (unknown != Unknown::y) last.shape = permute(shape, order);
  return apply_in_order(make_op(last), inputs, order);
}

// The batch and the channels each run through two of x, w and y, and are summed over if those two are the inputs.
AxisRules Convolution::axes(const Types& in, const Types& out) const {
  constexpr int none = AxisRule::none;
  const auto rule_for = [&](std::vector<int> of_x_w_y) {
    const auto result = of_x_w_y.begin() + static_cast<Index>(unknown);
    const int output = *result;
    of_x_w_y.erase(result);
    return AxisRule{output == none ? AxisRule::sums : AxisRule::keeps, of_x_w_y, {output}};
  };
  AxisRules rules{rule_for({0, none, 0})};
  const int channels = options.layout == Layout::channels_last ? out[0].rank() - 1 : 1;
  if (options.groups == 1)
    rules.insert(rules.end(), {rule_for({none, 0, channels}), rule_for({channels, channels, none})});
  const detail_::Window window = sizes(in).window;
  for (int i = 0; i < window.input.size() && unknown != Unknown::w; ++i) {
    const auto axis = static_cast<int>(detail_::spatial_axes(out[0].rank(), options.layout)[i]);
    rules.push_back(rule_for({axis, none, axis}));
    rules.back().kind = AxisRule::slides;
    rules.back().windows.assign(2, unknown == Unknown::y ? window.gathered(i) : window.scattered(i));
  }
  return rules;
}

std::optional<Vars> Convolution::batched(const Stacks& s) const {
  const Index weights = weights_input(unknown);
  if (unknown == Unknown::w || s.varies(weights)) return std::nullopt;
  Vars inputs(2, s.given(weights));
  inputs[1 - weights] = reshape(s.x(1 - weights), detail_::of_all_samples(s.x_type(1 - weights).shape, s.samples()));
  Convolution all = *this;
  if (unknown == Unknown::x) all.shape = detail_::of_all_samples(shape, s.samples());
  return Vars{reshape(apply(all, inputs), s.stacked(s.y_type().shape))};
}

namespace {

/// The order that gives a caller's weight the layout of the images.
Axes weight_order(const Var& weight, Layout layout) {
  return layout == Layout::channels_last && weight.rank() > 2 ? detail_::channels_last_order(weight.rank())
                                                              : all_axes(weight.rank());
}

Var laid_out(const Var& weight, Layout layout) {
  return layout == Layout::channels_last ? transpose(weight, weight_order(weight, layout)) : weight;
}

void check_bias(const Var& bias, const Type& expected) {
  if (bias.has_value()) require(bias.type() == expected, "the bias must be ", expected, ", not ", bias.type());
}

Var with_bias(const Var& y, const Var& bias, Layout layout) {
  if (!bias.has_value()) return y;
  Shape per_channel = Shape::filled(y.rank(), 1);
  per_channel[layout == Layout::channels_last ? y.rank() - 1 : 1] = bias.size();
  return y + reshape(bias, per_channel);
}

}  // namespace

Var convolution(const Operand& x, const Operand& weight, const Var& bias, const ConvolutionOptions& options) {
  detail_::checked("convolution", {x, weight}, [&] {
    Convolution{options}.setup(
        {x.type(), {weight.dtype(), permute(weight.shape(), weight_order(weight, options.layout))}});
    check_bias(bias, {x.dtype(), {weight.size(0)}});
  });
  return with_bias(apply(Convolution{options}, x, laid_out(weight, options.layout)), bias, options.layout);
}

Var transposed_convolution(const Operand& x, const Operand& weight, const Var& bias, const ConvolutionOptions& options,
                           const Sizes& output_padding) {
  Convolution op{options, Unknown::x};
  Dims zeros_after = Dims::filled(x.rank(), 0);
  Dims cut_before = zeros_after;
  detail_::checked("transposed_convolution", {x, weight}, [&] {
    ImageShape y(x.shape(), options.layout);
    require(weight.rank() == x.rank() && weight.size(0) == y.channels, "the weight must be [", y.channels,
            ", outputs / groups, kernel...]");
    const int axes = y.pixels.size();
    const detail_::Window window = detail_::Window::on_any_image(axes, weight.shape().slice(2, x.rank()),
                                                                 options.stride, options.padding, options.dilation);
    const Dims extra = detail_::per_axis(output_padding, axes, 0, "output padding");
    op.options.padding = Sizes(std::span(window.before.begin(), window.before.end()));
    for (int axis = 0; axis < axes; ++axis) {
      // The output padding first takes the place of the padding after. Beyond that, nothing reaches it.
      const Index after = std::max<Index>(window.after[axis] - extra[axis], 0);
      const Index unreached = extra[axis] - (window.after[axis] - after);
      const Index span = element_count({y.pixels[axis], window.stride[axis]}) - window.stride[axis] +
                         (window.kernel[axis] - 1) * window.dilation[axis] + 1;
      const Index pixels = span - window.before[axis] - after + unreached;
      require(y.pixels[axis] > 0 && pixels > 0, "the padding leaves no pixel of the output");
      op.options.padding.push_back(after);
      y.pixels[axis] = pixels;
      if (unreached < window.stride[axis]) continue;
      // So many pixels would be another window's. They are added afterwards, and the padding before may reach them.
      const Index place = detail_::spatial_axes(x.rank(), options.layout)[axis];
      zeros_after[place] = unreached;
      cut_before[place] = -std::exchange(op.options.padding[axis], 0);
      y.pixels[axis] = span;
    }
    y.channels = element_count({weight.size(1), std::max<Index>(options.groups, 0)});
    op.shape = y.in(options.layout);
    op.setup({{weight.dtype(), permute(weight.shape(), weight_order(weight, options.layout))}, x.type()});
    check_bias(bias, {x.dtype(), {y.channels}});
  });
  const Dims none = Dims::filled(x.rank(), 0);
  const Var whole = pad(apply(op, laid_out(weight, options.layout), x), none, zeros_after);
  return with_bias(pad(whole, cut_before, none), bias, options.layout);
}

}  // namespace cotan
