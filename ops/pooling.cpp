#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {

using detail_::Pooling;

detail_::Window Pooling::window(const Types& inputs) const {
  const detail_::ImageShape x(scatter_to.value_or(inputs[0].shape), options.layout);
  return {x.pixels,        kernel,           options.stride.empty() ? kernel : options.stride,
          options.padding, options.dilation, options.round_up};
}

Types Pooling::setup(const Types& inputs) const {
  const DType dtype = require_floating(inputs);
  const detail_::Window geometry = window(inputs);
  require(element_count(geometry.kernel) < Index{1} << 24, "the window is too large");
  for (int axis = 0; axis < geometry.kernel.size(); ++axis) {
    const Index padding = std::max(geometry.before[axis], geometry.after[axis]);
    require(padding <= (geometry.kernel[axis] - 1) * geometry.dilation[axis], "a padding of ", padding,
            " could fill a whole window");
  }
  detail_::ImageShape y(inputs[0].shape, options.layout);
  y.pixels = geometry.output;
  return {{dtype, scatter_to.value_or(y.in(options.layout))}};
}

detail_::Pool Pooling::pool() const {
  if (is_max) return Pool::max;
  return options.count_padding ? Pool::average_with_padding : Pool::average;
}

Vars Pooling::bprop(const Adjoint& g) const {
  const Pooling transposed{is_max, kernel, options, scatter_to ? std::nullopt : std::optional(g.x().shape())};
  Vars gradients(g.inputs().size());
  gradients.back() = is_max ? apply(transposed, g.x(), g.dy()) : apply(transposed, g.dy());
  return gradients;
}

std::optional<Vars> Pooling::lower(const Vars& inputs) const {
  if (options.layout == Layout::channels_last) return std::nullopt;
  const Axes order = detail_::channels_last_order(inputs[0].rank());
  Pooling last = *this;
  last.options.layout = Layout::channels_last;
  if (scatter_to) last.scatter_to = permute(*scatter_to, order);
  return detail_::apply_in_order(make_op(last), inputs, order);
}

AxisRules Pooling::axes(const Types& in, const Types& out) const {
  const detail_::Window geometry = window(in);
  AxisRules rules;
  for (int axis = 0; axis < out[0].rank(); ++axis)
    rules.push_back({AxisRule::keeps, std::vector(in.size(), axis), {axis}});
  for (int i = 0; i < geometry.input.size(); ++i) {
    AxisRule& rule = rules[detail_::spatial_axes(out[0].rank(), options.layout)[i]];
    rule.kind = AxisRule::slides;
    rule.windows.assign(in.size(), scatter_to ? geometry.scattered(i) : geometry.gathered(i));
    if (!scatter_to) continue;
    // A pixel's share depends on all of each window that it is in: on its maximum, or on how much of it is padding.
    const Index reach = geometry.reach(i);
    if (is_max) {
      rule.windows[0] = {-reach, reach};
    } else {
      rule.windows[0].first -= geometry.before[i] + geometry.stride[i] - 1;
      rule.windows[0].last += reach;
    }
  }
  return rules;
}

Pooling Pooling::resized(const Types& out) const {
  return {is_max, kernel, options, scatter_to ? std::optional(out[0].shape) : std::nullopt};
}

Vars Pooling::batched(const Stacks& s) const {
  Vars inputs = s.inputs();
  for (Index i = 0; i < std::ssize(inputs); ++i)
    inputs[i] = reshape(inputs[i], detail_::of_all_samples(s.x_type(i).shape, s.samples()));
  Pooling all = *this;
  if (scatter_to) all.scatter_to = detail_::of_all_samples(*scatter_to, s.samples());
  return {reshape(apply(all, inputs), s.stacked(s.y_type().shape))};
}

Var max_pool(const Operand& x, const Sizes& kernel, const PoolOptions& options) {
  return apply(Pooling{true, kernel, options}, x);
}

Var average_pool(const Operand& x, const Sizes& kernel, const PoolOptions& options) {
  return apply(Pooling{false, kernel, options}, x);
}

Var global_max_pool(const Operand& x, Layout layout) {
  return max(x, detail_::spatial_axes_of("global_max_pool", x, layout));
}

Var global_average_pool(const Operand& x, Layout layout) {
  return mean(x, detail_::spatial_axes_of("global_average_pool", x, layout));
}

}  // namespace cotan
