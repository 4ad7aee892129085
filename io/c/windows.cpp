// Convolution and pooling, as strides over a padded image.
#include <cotan/io/c/lowering.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan::c {
namespace {

using detail_::Access;
using detail_::Loop;
using detail_::Unknown;

constexpr double no_maximum = -std::numeric_limits<double>::infinity();

/// The windows over a batch of images.
class Windows {
 public:
  Windows(const detail_::Window& window, Index batch, Index channels)
      : window_(window),
        before_(around(0, window.before, 0)),
        after_(around(0, window.after, 0)),
        padded_(around(batch, window.input, channels)) {
    for (int axis = 0; axis < window.input.size(); ++axis) {
      const Index reach =
          (window.output[axis] - 1) * window.stride[axis] + (window.kernel[axis] - 1) * window.dilation[axis] + 1;
      after_[axis + 1] = std::max(window.after[axis], reach - window.before[axis] - window.input[axis]);
      padded_[axis + 1] += before_[axis + 1] + after_[axis + 1];
    }
  }

  static Dims around(Index first, const Dims& middle, Index last) { return joined(prepended(first, middle), {last}); }

  const Shape& padded_shape() const { return padded_; }
  Var padded(const Var& x, double value = 0) const { return with_border(x, before_, after_, value); }

  Var unpadded(Var x) const {
    for (int axis = 1; axis + 1 < x.rank(); ++axis)
      x = slice(x, axis, {before_[axis], before_[axis] + window_.input[axis - 1]});
    return x;
  }

  /// The axes are the image, the window's place, the pixel in the window, and the channel.
  Shape shape() const { return around(padded_[0], joined(window_.output, window_.kernel), padded_.back()); }

  /// Along those axes, in the padded images.
  Dims strides() const {
    const Dims dense = strides_of(padded_);
    Dims all{dense[0]};
    for (const Dims& steps : {window_.stride, window_.dilation}) {
      for (int axis = 0; axis < steps.size(); ++axis) all.push_back(steps[axis] * dense[axis + 1]);
    }
    return joined(all, {1});
  }

  /// A copy of each window: [images and places, pixels, channels].
  Var copied(const Var& padded) const {
    const Index pixels = element_count(window_.kernel);
    const Shape flat{padded_[0] * element_count(window_.output), pixels, padded_.back()};
    return walk(padded, {shape(), strides()}, flat, Access::dense(element_count(flat)), Loop::Combine::assign);
  }

  /// The reverse of `copied`: adds each copy to its pixel, and drops the padding.
  Var spread(const Var& copies) const {
    return unpadded(walk(copies, Access::dense(copies.size()), padded_, {shape(), strides()}, Loop::Combine::sum));
  }

  Var reduced(const Var& padded, Loop::Combine combine) const {
    const Shape kept =
        around(padded_[0], joined(window_.output, Shape::filled(window_.kernel.size(), 1)), padded_.back());
    return walk(padded, {shape(), strides()}, around(padded_[0], window_.output, padded_.back()),
                Access::broadcast(kept, shape()), combine);
  }

 private:
  static Var walk(const Var& x, const Access& from, const Shape& result, const Access& to, Loop::Combine combine) {
    return c::walk("pooling", {x.dtype(), result}, Loop::copy(x.dtype(), from, to, combine), x);
  }

  detail_::Window window_;
  Dims before_, after_;
  Shape padded_;
};

/// For each place of the window, one over the count of the pixels that its average counts.
Tensor average_weights(const detail_::Window& window, bool with_padding, DType dtype) {
  return generate({dtype, Windows::around(1, window.output, 1)}, [&](Index place) {
    const Dims position = unravel(place, window.output);
    double count = 1;
    for (int axis = 0; axis < position.size(); ++axis) {
      const Index end = window.input[axis] + (with_padding ? window.after[axis] : 0);
      double along = 0;
      for (Index tap = 0; tap < window.kernel[axis]; ++tap) {
        const Index pixel = position[axis] * window.stride[axis] + tap * window.dilation[axis] - window.before[axis];
        along += (with_padding || pixel >= 0) && pixel < end ? 1 : 0;
      }
      count *= along;
    }
    return 1 / count;
  });
}

/// Without strides, the gradient in x is itself a convolution, of the padded y with the filters turned round.
std::optional<Var> gathered_gradient(const detail_::Convolution& op, const detail_::ConvolutionSizes& sizes,
                                     const Match& match) {
  const detail_::Window& window = sizes.window;
  const int rank = window.input.size();
  Dims padding = joined(window.before, window.after);
  for (int i = 0; i < padding.size(); ++i) padding[i] = window.reach(i % rank) - padding[i];
  if (element_count(window.stride) > 1 || std::ranges::min(padding) < 0) return std::nullopt;
  const Windows windows({window.output, window.kernel, window.stride, padding, window.dilation}, sizes.batch,
                        sizes.outputs);
  const Index group_inputs = sizes.inputs / sizes.groups;
  const Index group_outputs = sizes.outputs / sizes.groups;
  const Dims w = strides_of(match.inputs[0].shape());
  const Dims y = windows.strides();
  const Dims x = strides_of(match.outputs[0].shape);

  Contraction product{{op.name(), match.outputs[0]}, {}, false, {w[0] - group_inputs, 0}};
  for (int axis = 0; axis <= rank; ++axis) product.axes.push_back({windows.shape()[axis], {0, y[axis], x[axis]}});
  product.axes.push_back({sizes.groups, {group_outputs * w[0], group_outputs, group_inputs}});
  product.axes.push_back({group_inputs, {1, 0, 1}});
  for (int axis = 1; axis <= rank; ++axis)
    product.axes.push_back({window.kernel[axis - 1], {-w[axis], y[rank + axis], 0}});
  product.axes.push_back({group_outputs, {w[0], 1, 0}});
  return contract(std::move(product), {match.inputs[0], windows.padded(match.inputs[1])}, match);
}

}  // namespace

// A pad fills all before it writes its middle. For large images the borders are pieces of their own.
Var with_border(const Var& x, const Dims& before, const Dims& after, double value) {
  Shape padded = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) padded[axis] += before[axis] + after[axis];
  if (x.shape() == padded) return x;
  if (x.size() < 1 << 14) return pad(x, before, after, value);
  const Dims ones = Dims::filled(x.rank(), 1);
  detail_::InsertSlices op{detail_::InsertSlices::Kind::concatenate, {{before, ones}}, padded};
  Vars pieces{x};
  Dims start = Dims::filled(x.rank(), 0);
  Shape shape = padded;
  for (int axis = 1; axis + 1 < x.rank(); ++axis) {
    for (const auto& [first, size] : {std::pair(Index{0}, before[axis]), {padded[axis] - after[axis], after[axis]}}) {
      start[axis] = first;
      shape[axis] = size;
      if (size == 0) continue;
      op.regions.push_back({start, ones});
      pieces.push_back(filled(x.graph(), {x.dtype(), shape}, value));
    }
    start[axis] = before[axis];
    shape[axis] = x.size(axis);
  }
  return apply(op, pieces);
}

Var lowered(const detail_::Convolution& op, const Match& match) {
  const Vars& inputs = match.inputs;
  const Type& result = match.outputs[0];
  const detail_::ConvolutionSizes sizes = op.sizes(types_of(inputs));
  if (const std::optional<Var> dx = op.unknown == Unknown::x ? gathered_gradient(op, sizes, match) : std::nullopt)
    return *dx;
  const detail_::Window& window = sizes.window;
  const Windows windows(window, sizes.batch, sizes.inputs);
  const Index group_inputs = sizes.inputs / sizes.groups;
  const Index group_outputs = sizes.outputs / sizes.groups;
  const Dims x = windows.strides();
  const Dims w = strides_of(Windows::around(sizes.outputs, window.kernel, group_inputs));
  const Dims y = strides_of(Windows::around(sizes.batch, window.output, sizes.outputs));

  const int places = window.output.size() + 1;
  std::vector<Axis> axes(places);  // with the strides in x, w and y
  for (int axis = 0; axis < places; ++axis) axes[axis] = {windows.shape()[axis], {x[axis], 0, y[axis]}};
  axes.push_back({sizes.groups, {group_inputs, group_outputs * w[0], group_outputs}});
  axes.push_back({group_outputs, {0, w[0], 1}});
  for (int axis = 1; axis < places; ++axis)
    axes.push_back({window.kernel[axis - 1], {x[places - 1 + axis], w[axis], 0}});
  axes.push_back({group_inputs, {1, 1, 0}});
  for (Axis& axis : axes) {
    const auto unknown = axis.strides.begin() + static_cast<int>(op.unknown);
    std::rotate(unknown, unknown + 1, axis.strides.end());
  }

  if (op.unknown != Unknown::x)
    return contract({{op.name(), result}, axes}, {windows.padded(inputs[0]), inputs[1]}, match);
  const auto covered = [&](int axis) { return window.output[axis] * window.stride[axis]; };
  bool overlaps = window.kernel != window.stride || element_count(window.dilation) > 1;
  for (int axis = 0; axis + 1 < places; ++axis)
    overlaps = overlaps || covered(axis) != windows.padded_shape()[axis + 1];
  return windows.unpadded(
      contract({{op.name(), {result.dtype, windows.padded_shape()}}, axes, overlaps}, inputs, match));
}

Var lowered(const detail_::Pooling& op, const Match& match) {
  const Vars& inputs = match.inputs;
  const detail_::Window window = op.window(types_of(inputs));
  const Var& x = inputs.front();
  const Var& values = inputs.back();
  const Graph& graph = x.graph();
  const Index channels = x.size(-1);
  const Windows windows(window, x.size(0), channels);
  const Index pixels = element_count(window.kernel);
  const auto of_each_window = [&](const Var& pooled) { return reshape(pooled, {-1, 1, channels}); };

  if (!op.is_max) {
    const Tensor table = average_weights(window, op.options.count_padding, x.dtype());
    const bool are_equal = table == full(table.shape(), table.at(0), table.dtype());
    const Var weights = are_equal ? graph.constant(table.at(0), table.dtype()) : graph.constant(table);
    if (!op.scatter_to) return windows.reduced(windows.padded(x), Loop::Combine::sum) * weights;
    const Var shares = of_each_window(x * weights);
    return windows.spread(broadcast_to(shares, {shares.size(0), pixels, channels}));
  }
  if (inputs.size() == 1) return windows.reduced(windows.padded(x, no_maximum), Loop::Combine::max);

  // Of a window's maxima the first wins, NaN beats every number, and the padding loses even to minus infinity.
  const Var copies = windows.copied(windows.padded(x, no_maximum));
  const Var is_real = windows.copied(windows.padded(broadcast_to(graph.constant(1, DType::boolean), x.shape())));
  const Var is_largest = is_real & (equal(copies, max(copies, {1}, {.keep_axes = true})) | not_equal(copies, copies));
  const Var countdown = reshape(arange(graph, static_cast<double>(pixels), 0, -1, DType::f32), {pixels, 1});
  const Var wins = equal(countdown, max(where(is_largest, countdown, 0), {1}, {.keep_axes = true}));
  if (op.scatter_to) return windows.spread(where(wins, of_each_window(values), 0));
  return reshape(sum(where(wins, windows.copied(windows.padded(values)), 0), {1}),
                 Windows::around(x.size(0), window.output, channels));
}

}  // namespace cotan::c
