#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/math/window.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/upsample.hpp>
#include <cotan/ops/upsample.hpp>

namespace cotan {
namespace {

Var stretch(const Var& x, Index axis, Index factor, Interpolation interpolation) {
  if (interpolation == Interpolation::nearest) return detail_::repeat_each(x, axis, factor);

  const Index size = x.size(axis);
  const Index count = element_count({size, factor});
  const Var places = maximum((arange(x.graph(), count, DType::f64) + 0.5) / factor - 0.5, 0);
  const Var before = cast(places, DType::i64);
  const Var share = cast(places - cast(before, DType::f64), x.dtype());
  return apply(detail_::Interpolate{{.axis = axis, .allow_negative = false, .label = "upsample"}}, x,
               stack({before, minimum(before + 1, size - 1)}, 0), stack({1 - share, share}, 0));
}

Types with_one_tap(const Types& inputs) { return {inputs[0], {DType::i64, {inputs[1].shape[1]}}}; }

}  // namespace

Types detail_::Interpolate::setup(const Types& inputs) const { return gather.setup(with_one_tap(inputs)); }

detail_::Lookup detail_::Interpolate::lookup(const Types& inputs) const { return gather.lookup(with_one_tap(inputs)); }

Vars detail_::Interpolate::bprop(const Adjoint& g) const {
  Gather back = gather;
  back.scatter_to = gather.scatter_to ? std::nullopt : std::optional(g.x().shape());
  return {apply(Interpolate{back}, g.dy(), g.x(1), g.x(2)), {}, {}};
}

Vars detail_::Interpolate::lower(const Vars& inputs) const {
  const Var& x = inputs[0];
  const Shape along = prepended(inputs[2].size(1), Shape::filled(static_cast<int>(x.rank() - gather.axis - 1), 1));
  Var total;
  for (Index tap = 0; tap < inputs[1].size(0); ++tap) {
    const Var indices = select(inputs[1], 0, tap);
    const Var weights = reshape(select(inputs[2], 0, tap), along);
    const Var term = gather.adds() ? apply(gather, x * weights, indices) : apply(gather, x, indices) * weights;
    total = tap == 0 ? term : total + term;
  }
  return {total};
}

AxisRules detail_::Interpolate::axes(const Types& in, const Types& /*out*/) const {
  AxisRules rules;
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (axis != gather.axis) rules.push_back({AxisRule::keeps, {axis, AxisRule::none, AxisRule::none}, {axis}});
  }
  return rules;
}

std::optional<Vars> detail_::Interpolate::batched(const Stacks& s) const {
  if (s.varies(1) || s.varies(2)) return std::nullopt;
  Gather each = gather;
  ++each.axis;
  if (gather.scatter_to) each.scatter_to = s.stacked(*gather.scatter_to);
  return Vars{apply(Interpolate{each}, s.x(0), s.given(1), s.given(2))};
}

Var detail_::by_pixels(const Var& x, const std::function<Var(const Var&)>& resize) {
  const Axes order = channels_last_order(x.rank());
  return reorder(resize(reorder(x, {order})), {inverse_order(order), /*deferred=*/true});
}

Var upsample(const Operand& x, const Sizes& factor, const UpsampleOptions& options) {
  const Dims factors = detail_::checked("upsample", {x}, [&] {
    if (options.interpolation == Interpolation::linear) require_floating({x.type()});
    return detail_::per_axis(factor, detail_::ImageShape(x.shape(), options.layout).pixels.size(), 1, "factor");
  });
  const auto resize = [&](Var y) {
    for (int i = factors.size() - 1; i >= 0; --i) {  // the innermost first, while there is least to copy one by one
      if (factors[i] > 1) y = stretch(y, 1 + i, factors[i], options.interpolation);
    }
    return y;
  };
  return options.layout == Layout::channels_last ? resize(x) : detail_::by_pixels(x, resize);
}

}  // namespace cotan
