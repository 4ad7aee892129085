#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/label.hpp>
#include <cotan/ops/norm/batch.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/sample_norm.hpp>

namespace cotan {
namespace {

void check_affine(const Var& x, const SampleNormOptions& options, const Shape& shape) {
  for (const Var& given : {options.scale, options.shift}) {
    if (!given.has_value()) continue;
    const bool dtype_fits = given.dtype() == x.dtype() || given.dtype() == compute_dtype(x.dtype());
    require(dtype_fits && given.shape() == shape, "the scale and the shift must be ",
            Type{compute_dtype(x.dtype()), shape}, ", not ", given.type());
  }
}

/// Returns the numbers of those axes.
Axes check_last_axes(const Var& x, int last_axes, const SampleNormOptions& options) {
  require(1 <= last_axes && last_axes <= x.rank(), "cannot normalize over the last ", last_axes, " axes");
  const Axes axes = all_axes(x.rank()).slice(x.rank() - last_axes, x.rank());
  check_affine(x, options, permute(x.shape(), axes));
  return axes;
}

Var scaled_and_shifted(Var y, const SampleNormOptions& options) {
  if (options.scale.has_value()) y = y * cast(options.scale, y.dtype());
  return options.shift.has_value() ? y + cast(options.shift, y.dtype()) : y;
}

}  // namespace

Var layer_norm(const Operand& x, int last_axes, const SampleNormOptions& options) {
  const Axes axes = detail_::checked("layer_norm", {x}, [&] { return check_last_axes(x, last_axes, options); });
  const DType dtype = compute_dtype(x.dtype());
  const detail_::NormBatch batch("layer_norm", {x}, {.axes = NormAxes::only(axes), .epsilon = options.epsilon});
  Var y = detail_::fused_batch_norm(cast(x, dtype), batch.axes(), batch.scale, batch.shift, batch.epsilon)[0];
  y = cast(scaled_and_shifted(y, options), x.dtype());
  if (!detail_::is_for_export(x.graph()) || !options.epsilon.is_number()) return y;
  const auto operand = [&](const Var& given, double fallback) {
    return given.has_value() ? cast(given, x.dtype())
                             : x.graph().constant(full(permute(x.shape(), axes), fallback, x.dtype()));
  };
  return detail_::labelled({y}, detail_::LayerNormFunction{x.rank() - last_axes, options.epsilon.number()},
                           {x, operand(options.scale, 1), operand(options.shift, 0)})[0];
}

// The statistic is in f64, where no square of an f32 overflows or vanishes.
Var rms_norm(const Operand& x, int last_axes, const SampleNormOptions& options) {
  const Axes axes = detail_::checked("rms_norm", {x}, [&] { return check_last_axes(x, last_axes, options); });
  const detail_::NormBatch batch("rms_norm", {x}, {.axes = NormAxes::only(axes), .epsilon = options.epsilon});
  const DType dtype = compute_dtype(x.dtype());
  const Var wide = cast(x, DType::f64);
  const Var power = mean(square(wide), axes, {.keep_axes = true});
  return cast(scaled_and_shifted(cast(x, dtype) * cast(1 / sqrt(power + batch.epsilon), dtype), options), x.dtype());
}

// The data is seen as [samples, groups, channels in a group, pixels], or with the pixels second. The statistics are
// for each group, and the affine pass then applies them together with each channel's own scale and shift.
Var group_norm(const Operand& x, Index groups, const SampleNormOptions& options, Layout layout) {
  const bool last = layout == Layout::channels_last;
  const Index channels = x.size(last ? -1 : 1);
  detail_::checked("group_norm", {x}, [&] {
    require(x.rank() >= 2, "needs a batch axis and a channel axis");
    require(groups > 0 && channels % groups == 0, channels, " channels do not fall into ", groups, " groups");
    check_affine(x, options, {channels});
  });
  const Index pixels = element_count(last ? x.shape().slice(1, x.rank() - 1) : x.shape().slice(2, x.rank()));
  const auto grouped = [&](Index samples, Index size) {
    return last ? Shape{samples, size, groups, channels / groups} : Shape{samples, groups, channels / groups, size};
  };
  const Var data = reshape(x, grouped(x.size(0), pixels));
  const detail_::NormBatch batch("group_norm", {data},
                                 {.axes = NormAxes::only({last ? 1 : 2, 3}), .epsilon = options.epsilon});
  const detail_::Statistics own = batch.measure();

  const auto or_else = [&](const Var& given, const Var& fallback) {
    return given.has_value() ? reshape(cast(given, DType::f64), grouped(1, 1)) : fallback;
  };
  const auto spread = [&](const Var& value) { return broadcast_to(value, grouped(x.size(0), 1)); };
  const Var slope = or_else(options.scale, batch.scale) * own.inverse_std;
  return reshape(detail_::affine(data, spread(slope), spread(own.mean), spread(or_else(options.shift, batch.shift))),
                 x.shape());
}

Var instance_norm(const Operand& x, const SampleNormOptions& options, Layout layout) {
  x.graph().require(x.rank() >= 3, "instance_norm(", x.type(),
                    "): needs a batch axis, a channel axis and a spatial axis");
  return group_norm(x, x.size(layout == Layout::channels_last ? -1 : 1), options, layout);
}

}  // namespace cotan
