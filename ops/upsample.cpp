#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/math/window.hpp>
#include <cotan/ops/upsample.hpp>

namespace cotan {
namespace {

Var stretch(const Var& x, Index axis, Index factor, Interpolation interpolation) {
  const Index size = x.size(axis);
  const Index count = element_count({size, factor});
  const auto read = [&](const auto& source) {
    return gather(x, axis, x.graph().constant(generate({DType::i64, {count}}, source)));
  };
  if (interpolation == Interpolation::nearest) return read([&](Index i) { return i / factor; });

  const auto place = [&](Index i) {
    return std::max((static_cast<double>(i) + 0.5) / static_cast<double>(factor) - 0.5, 0.0);
  };
  Shape along = Shape::filled(x.rank(), 1);
  along[axis] = count;
  const Var share = x.graph().constant(generate({x.dtype(), along}, [&](Index i) { return std::fmod(place(i), 1); }));
  return read(place) * (1 - share) +
         read([&](Index i) { return std::min(static_cast<Index>(place(i)) + 1, size - 1); }) * share;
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
