#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/shard.hpp>
#include <cotan/ops/norm/batch.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/samples/flow.hpp>

namespace cotan::detail_ {
namespace {

constexpr std::array state_members{&Running::mean, &Running::variance, &Running::inverse_std};

/// The statistics of two sets together, by Chan's rule. Either may be empty.
Statistics merged(const Statistics& a, const Statistics& b) {
  const Var count = a.count + b.count;
  const Var share = b.count / maximum(count, 1);
  const Var gap = b.mean - a.mean;
  return {count, a.mean + gap * share,
          (1 - share) * a.variance + share * b.variance + (gap * share) * (gap * (1 - share))};
}

/// The same for the sets along the first axis, with the result in the shape `channels`.
Statistics pooled(const Statistics& sets, const Shape& channels) {
  const Var count = sum(sets.count, {0});
  const Var shares = sets.count / where(count > 0, count, 1);
  const Var rough = stop_gradient(sum(shares * sets.mean, {0}));  // measuring from it keeps a constant channel exact
  const Var mean = rough + sum(shares * (sets.mean - rough), {0});
  const Var variance = sum(shares * (sets.variance + square(sets.mean - mean)), {0});
  return {reshape(count, channels), reshape(mean, channels), reshape(variance, channels)};
}

}  // namespace

Var sample_weights_for(const Var& x) {
  const Var* weights = context_of(x.graph()).sample_weights;
  if (weights == nullptr || weights->graph() != x.graph() || independent_of_inputs({x})) return {};
  return x.size(0) % std::max<Index>(weights->size(), 1) == 0 ? *weights : Var();
}

NormBatch::NormBatch(const char* name, const Vars& shards, const NormOptions& options)
    : name_(name), shards_(shards), mask_(options.mask), graph_(shards[0].graph()) {
  const Shape& shape = shards[0].shape();
  axes_ = checked(name, shards, [&] {
    require_floating(types_of(shards));
    return options.axes.reduced(shape.size());
  });
  channels_ = reduced_shape(shape, axes_);
  if (const std::optional<Shard>& shard = graph_.options().shard; shard && options.synchronized && axes_.contains(0))
    shard_ = &*shard;
  for (const Var& shard : shards) {
    require(shard.rank() == shape.size() && reduced_shape(shard.shape(), axes_) == channels_,
            "shards may differ only in the reduced axes ", axes_);
  }
  if (mask_.has_value()) {
    require(shards.size() == 1, "a mask needs the batch in one piece");
    require(mask_.dtype() == DType::boolean && mask_.rank() == shape.size() && broadcasts_to(mask_.shape(), shape),
            "the mask must be bool, have the rank of the data and broadcast to it, but it is ", mask_.type());
  }
  scale = per_channel(options.scale, "scale", 1);
  shift = per_channel(options.shift, "shift");
  epsilon = scalar(options.epsilon, "epsilon", 0, std::numeric_limits<double>::max());
  require(!options.cudnn || options.epsilon.is_number(), "cuDNN needs epsilon as a number");
  if (shards.size() == 1 && axes_.contains(0)) weights_ = sample_weights_for(shards[0]);
  if (options.cudnn && !is_weighted()) cudnn = options.epsilon.number();
}

Var NormBatch::filled(double value) const { return broadcast_to(graph_.constant(value, DType::f64), channels_); }

Var NormBatch::per_channel(const Var& given, const char* what, double fallback) const {
  if (!given.has_value()) return filled(fallback);
  const DType data = shards_[0].dtype();
  require(given.dtype() == data || given.dtype() == compute_dtype(data), "the ", what, " is ", given.dtype(),
          ", but must be ", compute_dtype(data));
  const Var wide = cast(given, DType::f64);
  if (given.rank() == 0) return broadcast_to(wide, channels_);
  const Shape dropped = reduced_shape(channels_, axes_, false);
  require(given.shape() == dropped || given.shape() == channels_ || given.shape() == Shape{element_count(dropped)},
          "the ", what, " has the shape ", given.shape(), ", but reducing the axes ", axes_, " leaves ", dropped);
  return reshape(wide, channels_);
}

Var NormBatch::scalar(const Term& given, const char* what, double least, double most) const {
  const Var var = given.in(graph_, DType::f64);
  if (!given.is_number()) {
    require(var.rank() == 0 && is_floating(var.dtype()), what, " must be a floating-point scalar, not ", var.type());
  } else {
    require(least <= given.number() && given.number() <= most, what, " must be in [", least, ", ", most, "], not ",
            given.number());
  }
  return cast(var, DType::f64);
}

Var NormBatch::published(const Var& value) const {
  return cast(reshape(value, reduced_shape(channels_, axes_, false)), compute_dtype(shards_[0].dtype()));
}

double NormBatch::elements() const {
  double count = 0;
  for (const Var& shard : shards_) count += count_per_channel(shard, channels_);
  return count;
}

Statistics NormBatch::measure() const {
  require(!cudnn, "cuDNN has only plain batch norm, without masks, shards or other processes");
  Statistics all;
  if (is_weighted() && shards_[0].size() > 0 && weights_.size() > 0) {
    all = measure_weighted();
  } else if (mask_.has_value()) {
    const Var count = broadcast_to(count_masked(shards_[0], mask_, channels_), channels_);
    const auto [mean, variance] = masked_moments(shards_[0], mask_, channels_, count);
    all = {count, mean, variance};
  } else {
    for (const Var& shard : shards_) {
      const auto [mean, variance] = moments(shard, channels_);
      const Statistics own{apply(ElementCount{count_per_channel(shard, channels_)}, mean), mean, variance};
      all = all.count.has_value() ? merged(all, own) : own;
    }
  }
  if (shard_ != nullptr) all = over_all_processes(all);
  all.inverse_std = 1 / sqrt(all.variance + epsilon);
  return all;
}

Statistics NormBatch::over_all_processes(const Statistics& own) const {
  const Var table =
      gather_shards(*shard_, reshape(stack({own.count, own.mean, own.variance}, 0), {3, own.mean.size()}));
  return pooled({stop_gradient(select(table, 1, 0)), select(table, 1, 1), select(table, 1, 2)}, channels_);
}

Statistics NormBatch::measure_weighted() const {
  NormBatch samples = *this;
  samples.weights_ = {};
  samples.shard_ = nullptr;
  samples.axes_ = axes_.slice(1, axes_.size());
  samples.channels_[0] = shards_[0].size(0);
  const Statistics each = samples.measure();
  const Var weights = spread_over(weights_, each.mean.type(), {0});
  return pooled({each.count * weights, each.mean, each.variance}, channels_);
}

Running NormBatch::averaged(const Running& running, const Statistics& batch) const {
  const Var weight = scalar(running.batch_weight, "the batch weight", 0, 1);
  // Sample weights can add up to less than one, and must not shrink the variance then.
  const Var correction = running.biased ? filled(1) : maximum(batch.count, 1) / maximum(batch.count - 1, 1);
  const auto step = [&](const Var& old, const char* what, const Var& own_weight, const Var& statistic) {
    return old.has_value() ? (1 - weight) * per_channel(old, what) + own_weight * statistic : Var();
  };
  return {.mean = step(running.mean, "running mean", weight, batch.mean),
          .variance = step(running.variance, "running variance", weight * correction, batch.variance),
          .inverse_std = step(running.inverse_std, "running inverse standard deviation", weight, batch.inverse_std)};
}

Vars NormBatch::transformed(const Var& slope, const Var& centre, const Var& offset) const {
  if (is_weighted() && context_of(graph_).skips_weighted_norms)
    return {shards_[0] * cast(spread_over(weights_, shards_[0].type(), {0}), shards_[0].dtype())};
  if (mask_.has_value()) return {where(mask_, affine(where(mask_, shards_[0], 0), slope, centre, offset), 0)};
  Vars outputs;
  for (const Var& shard : shards_) outputs.push_back(affine(shard, slope, centre, offset));
  return outputs;
}

Normalized NormBatch::result(const Vars& outputs, const Statistics& batch, const Running& running) const {
  Running next = averaged(running, batch);
  Var good = batch.count > 0;
  for (const auto member : state_members) {
    if (!(running.*member).has_value()) continue;
    next.*member = cast(next.*member, (running.*member).dtype());  // first, since rounding may overflow
    good = good & is_finite(next.*member);
  }
  if (!running.variance.has_value()) good = good & is_finite(batch.variance);

  Normalized normalized{
      outputs, outputs[0], published(batch.mean), published(batch.variance), published(batch.inverse_std), running};
  for (const auto member : state_members) {
    const Var& old = running.*member;
    if (!old.has_value()) continue;
    const Var kept = where(good, next.*member, old.rank() == 0 ? old : reshape(old, channels_));
    normalized.running.*member = reshape(kept, old.rank() == 0 ? normalized.mean.shape() : old.shape());
  }
  return normalized;
}

}  // namespace cotan::detail_
