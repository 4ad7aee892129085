#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/loss.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {

using detail_::SoftmaxLoss;

namespace {

Shape with_last_axis(const Shape& shape, Index size) { return joined(shape, {size}); }

void require_labels(const Type& labels) {
  require(labels.dtype == DType::i64, "labels must be i64, not ", labels.dtype);
}

Var reduced(const Var& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  if (reduction == Reduction::per_sample)
    return mean(losses, all_axes(losses.rank()).slice(std::min(losses.rank(), 1), losses.rank()));
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

void require_alike(const char* name, const Var& a, const Var& b) {
  detail_::checked(name, {a, b}, [&] {
    require_floating({a.type(), b.type()});
    require(a.shape() == b.shape(), "the shapes differ, and a loss never broadcasts");
  });
}

/// weight * value, where no weight beats an infinite value.
Var weighted(const Var& weight, const Var& value) {
  return weight * where(is_finite(value) | not_equal(weight, 0), value, 0);
}

void check_cross_entropy(const Var& logits, const Var& target, const CrossEntropyOptions& options) {
  const bool soft = is_floating(target.dtype());
  const std::vector<double>& weights = options.class_weights;
  require(!soft || (logits.rank() > 0 && target.type() == logits.type()), "labels must be i64, not ", target.dtype(),
          ", and probabilities must have the type of the logits");
  if (!soft) SoftmaxLoss::setup({logits.type(), target.type()});
  require(!soft || !options.ignore, "only a label can be ignored, and the target holds probabilities");
  require(0 <= options.smoothing && options.smoothing <= 1, "the smoothing must be in [0, 1], not ", options.smoothing);
  require(weights.empty() || std::ssize(weights) == logits.size(-1), "there are ", weights.size(), " weights for ",
          logits.size(-1), " classes");
  for (const double weight : weights) require(0 <= weight && std::isfinite(weight), "a class has the weight ", weight);
}

/// Each element's loss and, if they differ, what each weighs in a mean.
std::pair<Var, Var> cross_entropies(const Var& logits, const Var& target, const CrossEntropyOptions& options) {
  const bool soft = is_floating(target.dtype());
  const std::vector<double>& weights = options.class_weights;
  if (!soft && weights.empty() && options.smoothing == 0) return {apply_all(SoftmaxLoss{}, {logits, target})[0], {}};
  const Index classes = logits.size(-1);
  const DType dtype = compute_dtype(logits.dtype());
  const Var shares = cast(soft ? target : one_hot(target, classes), dtype);
  const Var class_weights =
      logits.graph().constant(weights.empty() ? ones({}, dtype) : Tensor({classes}, weights).to(dtype));
  const Var smoothed = shares * (1 - options.smoothing) + options.smoothing / static_cast<double>(classes);
  return {-sum(weighted(smoothed * class_weights, log_softmax(cast(logits, dtype))), {-1}),
          soft || weights.empty() ? Var() : sum(shares * class_weights, {-1})};
}

}  // namespace

Types detail_::SoftmaxLoss::setup(const Types& inputs) {
  const Type& logits = inputs[0];
  require_labels(inputs[1]);
  require(logits.rank() > 0 && logits.shape.back() > 0, "the logits need a last axis with at least one class");
  const Shape samples = logits.shape.slice(0, logits.rank() - 1);
  require(inputs[1].shape == samples, "the labels must have the shape ", samples);
  return {{require_floating({logits}), samples}, logits};
}

std::optional<Vars> detail_::SoftmaxLoss::bprop(const Adjoint& g) {
  if (g.has_dy(1)) return std::nullopt;  // a second derivative
  return Vars{reshape(g.dy(), with_last_axis(g.dy().shape(), 1)) * g.y(1), {}};
}

Vars detail_::SoftmaxLoss::lower(const Vars& inputs) {
  const Var& logits = inputs[0];
  const Var is_label = one_hot(inputs[1], logits.size(-1));
  const Var shifted = logits - max(logits, {-1}, {.keep_axes = true});
  const Var total = sum(exp(shifted), {-1}, {.keep_axes = true});
  return {reshape(log(total), inputs[1].shape()) - sum(where(is_label, shifted, 0), {-1}),
          exp(shifted) / total - cast(is_label, logits.dtype())};
}

Types detail_::OneHot::setup(const Types& inputs) const {
  require_labels(inputs[0]);
  return {{DType::boolean, with_last_axis(inputs[0].shape, classes)}};
}

// As if every process had the same mix.
Var detail_::shard_divisor(const Var& weight) {
  const std::optional<Shard>& shard = weight.graph().options().shard;
  return shard ? shard->sum(weight) * (static_cast<double>(shard->count) / static_cast<double>(shard->total)) : weight;
}

Var detail_::weighted_mean(const Var& total, Var weight) {
  const GraphContext& context = context_of(total.graph());
  weight = context.divisor ? context.divisor(weight) : shard_divisor(weight);
  return where(weight > 0, total / where(weight > 0, weight, 1), 0);
}

Var softmax_cross_entropy(const Operand& logits, const Operand& target, const CrossEntropyOptions& options) {
  detail_::checked("softmax_cross_entropy", {logits, target}, [&] { check_cross_entropy(logits, target, options); });
  if (!options.ignore) {
    const auto [losses, weights] = cross_entropies(logits, target, options);
    const bool is_weighted = weights.has_value() && options.reduction == Reduction::mean;
    return cast(is_weighted ? detail_::weighted_mean(sum(losses), sum(weights)) : reduced(losses, options.reduction),
                logits.dtype());
  }

  const DType dtype = compute_dtype(logits.dtype());
  const Var ignored = apply(detail_::IsIgnored{*options.ignore}, target);
  const Var harmless = where(reshape(ignored, with_last_axis(target.shape(), 1)), 0, cast(logits, dtype));
  const auto [all, weights] = cross_entropies(harmless, where(ignored, 0, target), options);
  const Var losses = where(ignored, 0, all);
  const Var counts = cast(~ignored, dtype);
  if (options.reduction == Reduction::mean)
    return cast(detail_::weighted_mean(sum(losses), sum(weights.has_value() ? counts * weights : counts)),
                logits.dtype());
  if (options.reduction != Reduction::per_sample) return cast(reduced(losses, options.reduction), logits.dtype());
  const Axes rest = all_axes(losses.rank()).slice(std::min(losses.rank(), 1), losses.rank());
  return cast(sum(losses, rest) / maximum(sum(counts, rest), 1), logits.dtype());
}

Var sigmoid_cross_entropy(const Operand& logits, const Operand& target, const LossOptions& options) {
  require_alike("sigmoid_cross_entropy", logits, target);
  return reduced(weighted(target, softplus(-logits)) + weighted(1 - target, softplus(logits)), options.reduction);
}

Var squared_error(const Operand& prediction, const Operand& target, const LossOptions& options) {
  require_alike("squared_error", prediction, target);
  return reduced(square(prediction - target), options.reduction);
}

Var absolute_error(const Operand& prediction, const Operand& target, const LossOptions& options) {
  require_alike("absolute_error", prediction, target);
  return reduced(abs(prediction - target), options.reduction);
}

Var huber_loss(const Operand& prediction, const Operand& target, const HuberOptions& options) {
  const double delta = options.delta;
  require_alike("huber_loss", prediction, target);
  prediction.graph().require(delta > 0, "huber_loss: delta must be positive, not ", delta);
  const Var error = prediction - target;
  const Var near = clip(error, -delta, delta);
  return reduced(near * (error - 0.5 * near), options.reduction);
}

Var gaussian_kl(const Operand& mean, const Operand& log_variance, const LossOptions& options) {
  require_alike("gaussian_kl", mean, log_variance);
  return reduced(0.5 * sum(square(mean) + expm1(log_variance) - log_variance, {-1}), options.reduction);
}

Var one_hot(const Operand& labels, Index classes) { return apply(detail_::OneHot{classes}, labels); }

}  // namespace cotan
