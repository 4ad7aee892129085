#include <cotan/engine/compile/layout.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/cpu/pooling.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {

using detail::is_map;
using detail::Pooling;

namespace {

const Pooling* as_max_pool(const OpPtr& op) {
  const auto* pooling = op_cast<Pooling>(op);
  return pooling != nullptr && pooling->is_max && pooling->options.layout == Layout::channels_last ? pooling : nullptr;
}

/// A bias keeps the order of a window, so it can be added to the pooled image, which is smaller.
std::optional<Vars> pool_before_bias(const Match& match) {
  if (as_max_pool(match.op) == nullptr || match.inputs.size() != 1) return std::nullopt;
  const Var& sum = match.inputs[0];
  if (!is_map<functors::Add>(sum.node().op) || !match.used_once(sum) || sum.input(0).shape() != sum.shape() ||
      !broadcasts_to(sum.input(1).shape(), padded_to_rank({sum.size(-1)}, sum.rank())))
    return std::nullopt;
  return Vars{sum.graph().add(match.op, {sum.input(0)})[0] + sum.input(1)};
}

/// So does ReLU, and its gradient moves with it.
std::optional<Vars> pool_before_relu(const Match& match) {
  const Vars& in = match.inputs;
  if (in.empty() || !is_map<functors::Relu>(in.back().node().op)) return std::nullopt;
  const Var x = in.back().input(0);
  if (as_max_pool(match.op) != nullptr && in.size() == 1) return Vars{relu(x.graph().add(match.op, {x})[0])};

  const Pooling* scatter = is_map<functors::Gate>(match.op) ? as_max_pool(in[0].node().op) : nullptr;
  if (scatter == nullptr || !scatter->scatter_to || !in[0].input(0).is(in[1]) || !match.used_once(in[0]))
    return std::nullopt;
  const Var gated = x.graph().add(match.op, {in[0].input(1), relu(max_pool(x, scatter->kernel, scatter->options))})[0];
  return Vars{apply(*scatter, x, gated)};
}

}  // namespace

detail::Window Pooling::window(const Types& inputs) const {
  const detail::ImageShape x(scatter_to.value_or(inputs[0].shape), options.layout);
  return {x.pixels,        kernel,           options.stride.empty() ? kernel : options.stride,
          options.padding, options.dilation, options.round_up};
}

Types Pooling::setup(const Types& inputs) const {
  const DType dtype = require_floating(inputs);
  const detail::Window geometry = window(inputs);
  require(element_count(geometry.kernel) < Index{1} << 24, "the window is too large");
  for (int axis = 0; axis < geometry.kernel.size(); ++axis) {
    const Index padding = std::max(geometry.before[axis], geometry.after[axis]);
    require(padding <= (geometry.kernel[axis] - 1) * geometry.dilation[axis], "a padding of ", padding,
            " could fill a whole window");
  }
  detail::ImageShape y(inputs[0].shape, options.layout);
  y.pixels = geometry.output;
  return {{dtype, scatter_to.value_or(y.in(options.layout))}};
}

detail::Pool Pooling::pool() const {
  if (is_max) return Pool::max;
  return options.count_padding ? Pool::average_with_padding : Pool::average;
}

Kernel Pooling::prepare(Preparation& node) const {
  return cpu::prepare_pooling(node, window(node.inputs), pool(), scatter_to.has_value());
}

Vars Pooling::bprop(const Adjoint& g) const {
  const Pooling transposed{is_max, kernel, options, scatter_to ? std::nullopt : std::optional(g.x().shape())};
  Vars gradients(g.inputs().size());
  gradients.back() = is_max ? apply(transposed, g.x(), g.dy()) : apply(transposed, g.dy());
  return gradients;
}

std::optional<Vars> Pooling::lower(const Vars& inputs) const {
  if (options.layout == Layout::channels_last) return std::nullopt;
  const Axes order = detail::channels_last_order(inputs[0].rank());
  Pooling last = *this;
  last.options.layout = Layout::channels_last;
  if (scatter_to) last.scatter_to = permute(*scatter_to, order);
  return detail::apply_in_order(make_op(last), inputs, order);
}

std::vector<Rewrite> Pooling::rewrites() {
  return {{"pool before relu", pool_before_relu}, {"pool before bias", pool_before_bias}};
}

Var max_pool(const Operand& x, const Sizes& kernel, const PoolOptions& options) {
  return apply(Pooling{true, kernel, options}, x);
}

Var average_pool(const Operand& x, const Sizes& kernel, const PoolOptions& options) {
  return apply(Pooling{false, kernel, options}, x);
}

Var global_max_pool(const Operand& x, Layout layout) {
  return max(x, detail::spatial_axes_of("global_max_pool", x, layout));
}

Var global_average_pool(const Operand& x, Layout layout) {
  return mean(x, detail::spatial_axes_of("global_average_pool", x, layout));
}

}  // namespace cotan
