#include <cotan/engine/detail/checked.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/math/window.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/upsample.hpp>

namespace cotan {
namespace {

Var stretch(const Var& x, Index axis, Index factor, Interpolation interpolation) {
  if (interpolation == Interpolation::nearest) return detail::repeat_each(x, axis, factor);

  const Index size = x.size(axis);
  const Index count = element_count({size, factor});
  const Var places = maximum((arange(x.graph(), count, DType::f64) + 0.5) / factor - 0.5, 0);
  const Var before = cast(places, DType::i64);
  Shape along = Shape::filled(x.rank(), 1);
  along[axis] = count;
  const Var share = reshape(cast(places - cast(before, DType::f64), x.dtype()), along);
  const detail::Gather steps_at{.axis = axis, .allow_negative = false, .label = "upsample"};
  return apply(steps_at, x, before) * (1 - share) + apply(steps_at, x, minimum(before + 1, size - 1)) * share;
}

}  // namespace

Var upsample(const Operand& x, const Sizes& factor, const UpsampleOptions& options) {
  const Dims factors = detail::checked("upsample", {x}, [&] {
    return detail::per_axis(factor, detail::ImageShape(x.shape(), options.layout).pixels.size(), 1, "factor");
  });
  const Axes axes = detail::spatial_axes(x.rank(), options.layout);
  Var y = x;
  for (int i = axes.size() - 1; i >= 0; --i) {  // the innermost first, while there is least to copy one by one
    if (factors[i] > 1) y = stretch(y, axes[i], factors[i], options.interpolation);
  }
  return y;
}

}  // namespace cotan
