#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/label.hpp>
#include <cotan/ops/norm/batch.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan {

using detail_::NormBatch;
using detail_::Statistics;

NormAxes NormAxes::of_rank(int least, int most) const {
  NormAxes axes = *this;
  axes.least_rank_ = least;
  axes.most_rank_ = most;
  return axes;
}

Axes NormAxes::reduced(int rank) const {
  require(rank >= least_rank_, "the input must have at least ", least_rank_, " axes");
  require(rank <= most_rank_, "the input must have at most ", most_rank_, " axes");
  const Axes named = resolve_axes(axes_, rank);
  Axes axes;
  for (const Index axis : all_axes(rank)) {
    if (named.contains(axis) != kept_) axes.push_back(axis);
  }
  require(!axes.empty(), "no axis is left to take statistics over");
  return axes;
}

Normalized batch_norm(const Operands& x, const NormOptions& options, const Running& running) {
  constexpr const char* single =
      "a channel has a single element, which cannot be normalized. Use a larger batch, batch renormalization or the "
      "inference phase, or set allow_single";
  const NormBatch batch("batch_norm", x, options);
  const bool count_is_known = !options.mask.has_value() && batch.shard() == nullptr;
  batch.require(options.allow_single || !count_is_known || batch.elements() != 1, single);
  if (x.size() == 1 && count_is_known && !batch.is_weighted()) {
    const Vars fused =
        detail_::fused_batch_norm(x[0], batch.axes(), batch.scale, batch.shift, batch.epsilon, batch.cudnn);
    const Var count = apply(detail_::ElementCount{batch.elements()}, fused[1]);
    return batch.result({fused[0]}, {count, fused[1], fused[2], fused[3]}, running);
  }
  Statistics own = batch.measure();
  if (!count_is_known && !options.allow_single && !batch.is_weighted())
    own.mean = detail_::guarded(own.mean, ~equal(own.count, 1), "batch_norm", single);
  return batch.result(batch.transformed(batch.scale * own.inverse_std, own.mean, batch.shift), own, running);
}

// y = scale (r x̂ + d) + shift, where x̂ is normalized with the batch's statistics.
Normalized batch_renorm(const Operands& x, const Term& rmax, const Term& dmax, const NormOptions& options,
                        const Running& running) {
  const NormBatch batch("batch_renorm", x, options);
  batch.require(!running.inverse_std.has_value(), "needs a running variance, not an inverse standard deviation");
  const Var most_r = batch.scalar(rmax, "rmax", 1);
  const Var most_d = batch.scalar(dmax, "dmax", 0);
  const Statistics own = batch.measure();
  const Var deviation = sqrt(batch.per_channel(running.variance, "running variance") + batch.epsilon);
  const Var r = stop_gradient(clip(1 / (own.inverse_std * deviation), 1 / most_r, most_r));
  const Var d =
      stop_gradient(clip((own.mean - batch.per_channel(running.mean, "running mean")) / deviation, -most_d, most_d));
  return batch.result(batch.transformed(batch.scale * r * own.inverse_std, own.mean, batch.scale * d + batch.shift),
                      own, running);
}

Normalized blended_batch_norm(const Operands& x, const Term& state_weight, const NormOptions& options,
                              const Running& running) {
  const NormBatch batch("blended_batch_norm", x, options);
  batch.require(running.mean.has_value() && running.variance.has_value(),
                "needs a running mean and a running variance");
  const Var weight = batch.scalar(state_weight, "the state's weight", 0, 1);
  const Statistics own = batch.measure();
  const Running next = batch.averaged(running, own);
  const Var mean = own.mean + weight * (next.mean - own.mean);
  const Var inverse_std = weight / sqrt(next.variance + batch.epsilon) + (1 - weight) * own.inverse_std;
  return batch.result(batch.transformed(batch.scale * inverse_std, mean, batch.shift), own, running);
}

Var batch_norm_inference(const Operand& x, const NormOptions& options, const Running& running) {
  const NormBatch batch("batch_norm_inference", {x}, options);
  batch.require(running.mean.has_value() && running.variance.has_value() != running.inverse_std.has_value(),
                "needs a running mean, and either a running variance or an inverse standard deviation");
  const Var mean = batch.per_channel(running.mean, "running mean");
  const Var spread = running.variance.has_value()
                         ? batch.per_channel(running.variance, "running variance")
                         : batch.per_channel(running.inverse_std, "running inverse standard deviation");
  Var y = batch.transformed(batch.scale * (running.variance.has_value() ? 1 / sqrt(spread + batch.epsilon) : spread),
                            mean, batch.shift)[0];
  if (options.mask.has_value() || !options.epsilon.is_number()) return y;
  const double epsilon = running.variance.has_value() ? options.epsilon.number() : 0;
  return detail_::labelled(
      {y}, detail_::BatchNormFunction{batch.axes(), epsilon, running.batch_weight.number()},
      {x, batch.scale, batch.shift, mean, running.variance.has_value() ? spread : 1 / square(spread)})[0];
}

NormGradients batch_norm_gradient(const Operand& dy, const Operand& x, const Var& mean, const Var& inverse_std,
                                  const NormOptions& options) {
  const NormBatch batch("batch_norm_gradient", {dy, x}, options);
  batch.require(mean.has_value() && inverse_std.has_value(), "needs the batch's mean and inverse standard deviation");
  const Vars gradients =
      detail_::fused_batch_norm_gradient(dy, x, batch.scale, batch.per_channel(mean, "mean"),
                                         batch.per_channel(inverse_std, "inverse standard deviation"), batch.cudnn);
  return {gradients[0], batch.published(gradients[1]), batch.published(gradients[2])};
}

const Rewrite lower_batch_norm{"lower batch norm", [](const Match& match) {
                                 const bool ours = detail_::is_fused_batch_norm(match.op) || detail_::is_pass(match.op);
                                 return ours ? match.op->lower(match.inputs) : std::nullopt;
                               }};

}  // namespace cotan
