#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/layers/batch_norm.hpp>
#include <cotan/layers/initializers.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/norm/batch.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {
namespace {

constexpr Index unknown_count = -1;

void check_limits(double rmax, double dmax) {
  require(rmax >= 1, "BatchNorm: rmax must be at least 1, not ", rmax);
  require(dmax >= 0, "BatchNorm: dmax must not be negative, not ", dmax);
}

/// The weight of a batch, where that is a constant.
std::optional<double> constant_weight(const Averaging& averaging) {
  if (const auto* batch = std::get_if<BatchWeight>(&averaging)) return batch->weight;
  if (const auto* state = std::get_if<StateWeight>(&averaging)) return 1 - state->weight;
  return std::nullopt;
}

const BatchNormOptions& checked(const BatchNormOptions& options) {
  require(options.epsilon >= 0 && std::isfinite(options.epsilon),
          "BatchNorm: epsilon must be finite and not negative, not ", options.epsilon);
  require(options.initial_spread >= 0, "BatchNorm: the initial spread must not be negative, not ",
          options.initial_spread);
  const double weight = constant_weight(options.averaging).value_or(0);
  require(0 <= weight && weight <= 1, "BatchNorm: the batch would have the weight ", weight, " and the state ",
          1 - weight, ", but both must be in [0, 1]");
  const auto* time_constant = std::get_if<TimeConstant>(&options.averaging);
  require(time_constant == nullptr || !std::isnan(time_constant->samples), "BatchNorm: the time constant is NaN");

  const auto* renorm = std::get_if<Renorm>(&options.variant);
  const auto* blend = std::get_if<Blend>(&options.variant);
  const auto* noisy = std::get_if<Noisy>(&options.variant);
  if (renorm != nullptr) check_limits(renorm->rmax, renorm->dmax);
  if (blend != nullptr) {
    require(blend->samples >= 0, "BatchNorm: the blend time constant must not be negative, not ", blend->samples);
    require(time_constant != nullptr, "BatchNorm: Blend needs the sample count that averaging by a TimeConstant keeps");
  }
  if (noisy != nullptr)
    require(noisy->deviation >= 0, "BatchNorm: the noise must not be negative, not ", noisy->deviation);
  require(options.tracks != Tracks::inverse_std || (renorm == nullptr && blend == nullptr),
          "BatchNorm: Renorm and Blend need a running variance, not an inverse standard deviation");
  require(!options.cudnn || (renorm == nullptr && (blend == nullptr || blend->samples == 0)),
          "BatchNorm: cuDNN has neither Renorm nor Blend");
  return options;
}

/// As an f64 scalar: the entries of the first axis, over all shards, that have a valid element.
Var count_samples(const Vars& shards, const Var& mask) {
  Index samples = 0;
  for (const Var& shard : shards) samples += shard.size() > 0 ? shard.size(0) : 0;
  if (!mask.has_value() || samples == 0) return shards[0].graph().constant(static_cast<double>(samples), DType::f64);
  const Var valid = sum(flatten(cast(mask, DType::f64)), {1}) > 0;
  return sum(broadcast_to(cast(valid, DType::f64), {samples}));
}

}  // namespace

struct BatchNorm::Definition {
  explicit Definition(const BatchNormOptions& given)
      : options(checked(given)),
        scale(given.weight_decay ? Role::weight : Role::undecayed_weight),
        shift(scale.role()) {
    if (const auto* renorm = std::get_if<Renorm>(&options.variant)) set_limits(renorm->rmax, renorm->dmax);
  }

  void members(Members& list) {
    if (options.scale) list("weight", scale);
    if (options.shift) list("bias", shift);
    list("running_mean", mean);
    list(options.tracks == Tracks::inverse_std ? "running_inv_std" : "running_var", spread);
    list(std::holds_alternative<TimeConstant>(options.averaging) ? "sample_count" : "num_batches_tracked", count);
    list("finetuned_batches", finetuned);
    list("finetuning", finetuning);
    list("use_running_statistics", use_running);
    if (std::holds_alternative<Noisy>(options.variant)) list("random", random);
    if (std::holds_alternative<Renorm>(options.variant)) {
      list("rmax", rmax);
      list("dmax", dmax);
    }
  }

  void freeze(bool frozen) const { use_running.set(frozen); }

  void set_limits(double most_r, double most_d) const {
    rmax.set(full({}, most_r, DType::f64));
    dmax.set(full({}, most_d, DType::f64));
  }

  Vars forward(Vars shards) const {
    const Graph graph = shards[0].graph();
    NormOptions norm{.axes = options.axes,
                     .epsilon = options.epsilon,
                     .allow_single = options.allow_single,
                     .synchronized = true,
                     .cudnn = options.cudnn};
    if (shards.size() > 1 && shards.back().dtype() == DType::boolean) {
      norm.mask = shards.back();
      shards.pop_back();
    }
    const bool given_without_count = mean.has_value() && !constant_weight(options.averaging);
    const Var seen = graph.parameter(count, {DType::i64, {}}, init::constant(given_without_count ? unknown_count : 0));
    if (options.scale) norm.scale = per_channel(scale, shards[0], options.initial_scale);
    if (options.shift) norm.shift = per_channel(shift, shards[0], options.initial_shift);
    Running running{.mean = per_channel(mean, shards[0], options.initial_mean),
                    .batch_weight = constant_weight(options.averaging).value_or(0.1),
                    .biased = options.tracks == Tracks::biased_variance};
    running.*tracked() = per_channel(spread, shards[0], options.initial_spread);

    if (statistics) {
      running = statistics(shards, norm).value_or(running);
    } else if (graph.phase() == Phase::train && !graph.read(use_running)) {
      return train(shards, norm, running, seen);
    }
    for (Var& shard : shards) shard = batch_norm_inference(shard, norm, running);
    return shards;
  }

  Var Running::*tracked() const {
    return options.tracks == Tracks::inverse_std ? &Running::inverse_std : &Running::variance;
  }

  /// A parameter in the shape that the input implies. One that was given with the reduced axes kept stays so.
  Var per_channel(const Parameter& parameter, const Var& x, double initial) const {
    const Shape dropped = detail_::checked("batch_norm", {x}, [&] {
      require_floating({x.type()});
      return options.axes.parameter_shape(x.shape());
    });
    Shape shape = options.flat ? Shape{element_count(dropped)} : dropped;
    for (const Shape& other : {dropped, reduced_shape(x.shape(), options.axes.reduced(x.rank()))}) {
      if (parameter.has_value() && parameter.value().shape() == other) shape = other;
    }
    return x.graph().parameter(parameter, {compute_dtype(x.dtype()), shape}, init::constant(initial));
  }

  Vars train(const Vars& shards, const NormOptions& norm, Running running, const Var& seen) const {
    Var samples = count_samples(shards, norm.mask);
    if (const Var weights = detail_::sample_weights_for(shards[0]); weights.has_value() && weights.size() > 0)
      samples *= cotan::mean(weights);
    if (const std::optional<Shard>& shard = seen.graph().options().shard) {
      const bool needs_count =
          norm.mask.has_value() || std::holds_alternative<TimeConstant>(options.averaging);  // or just whether it is 0
      samples =
          needs_count ? shard->sum(samples) : seen.graph().constant(static_cast<double>(shard->total), DType::f64);
    }
    Var history = cast(seen, DType::f64);
    if (!constant_weight(options.averaging)) {
      history = detail_::guarded(
          history, history >= 0, "batch_norm",
          "its statistics were given without a count, so training would erase them. Give set_statistics the count");
    }
    const Var weight = batch_weight(samples, history);
    running.batch_weight = weight;
    Var counts = samples > 0;
    const Graph& graph = seen.graph();

    Normalized normalized;
    if (std::holds_alternative<Renorm>(options.variant)) {
      normalized = batch_renorm(shards, seen.graph().parameter(rmax), seen.graph().parameter(dmax), norm, running);
    } else if (const auto* blend = std::get_if<Blend>(&options.variant); blend != nullptr && blend->samples > 0) {
      const Var share = 1 / (1 + samples / blend->samples);  // τ / (τ + n), and 1 for τ = ∞
      const Var state_weight = where(equal(history, 0), 0, share);
      normalized = blended_batch_norm(shards, state_weight, norm, running);
      counts = counts & ~(equal(weight, 0) & equal(state_weight, 1));
    } else {
      normalized = batch_norm(shards, norm, running);
    }

    Running next = normalized.running;
    if (!constant_weight(options.averaging) || graph.read(finetuning)) {
      // The channels share one count, so a batch that one of them cannot use must count for none.
      const Var sound = (samples > 0) & is_sound(normalized);
      for (const auto member : {&Running::mean, tracked()}) next.*member = where(sound, next.*member, running.*member);
      counts = counts & sound;
      if (graph.read(finetuning) && !graph.read(mean.frozen()))
        graph.update(finetuned, graph.parameter(finetuned) + cast(sound, DType::i64));
    }
    const bool by_samples = std::holds_alternative<TimeConstant>(options.averaging);
    graph.update(mean, next.mean);
    graph.update(spread, next.*tracked());
    graph.update(count, seen + cast(by_samples ? where(counts, ceil(samples - 1e-6), 0) : counts, DType::i64));
    if (const auto* noisy = std::get_if<Noisy>(&options.variant); noisy != nullptr && noisy->deviation > 0) {
      for (Var& y : normalized.shards) y = with_noise(y, norm, noisy->deviation);
    }
    return normalized.shards;
  }

  /// Whether the batch's statistics are finite in every channel.
  Var is_sound(const Normalized& batch) const {
    Var finite = is_finite(batch.mean) & is_finite(batch.variance);
    if (options.tracks == Tracks::inverse_std) finite = finite & is_finite(batch.inverse_std);
    return equal(sum(cast(~finite, DType::f32)), 0);
  }

  /// `history` is the count before this batch.
  Var batch_weight(const Var& samples, const Var& history) const {
    const Graph& graph = samples.graph();
    if (graph.read(mean.frozen())) return graph.constant(0, DType::f64);
    if (graph.read(finetuning)) return 1 / (cast(graph.parameter(finetuned), DType::f64) + 1);
    if (const std::optional<double> weight = constant_weight(options.averaging))
      return graph.constant(*weight, DType::f64);
    if (std::holds_alternative<Cumulative>(options.averaging)) return 1 / (history + 1);

    const double time_constant = std::get<TimeConstant>(options.averaging).samples;
    if (time_constant < 0) return samples / maximum(samples + history, 1);
    if (time_constant == 0) return graph.constant(1, DType::f64);
    const Var half = tanh(samples / (2 * time_constant));  // 1 - exp(-n / τ), without cancelling when τ is large
    return where(equal(history, 0), 1, 2 * half / (1 + half));
  }

  /// γ (x̂ + noise) + β = y + γ noise
  Var with_noise(const Var& y, const NormOptions& norm, double deviation) const {
    Var noise = random.normal(y.graph(), y.shape(), compute_dtype(y.dtype())) * deviation;
    if (norm.scale.has_value())
      noise = noise * reshape(norm.scale, reduced_shape(y.shape(), norm.axes.reduced(y.rank())));
    const Var noisy = cast(cast(y, noise.dtype()) + noise, y.dtype());
    return norm.mask.has_value() ? where(norm.mask, noisy, 0) : noisy;
  }

  BatchNormOptions options;
  Parameter scale, shift;
  Parameter mean{Role::state}, spread{Role::state}, count{Role::state};
  Parameter finetuned{zeros({}, DType::i64), Role::setting}, rmax{Role::setting}, dmax{Role::setting};
  Switch finetuning, use_running;
  Random random;
  mutable Statistics statistics;  // only in the copy that recompute_statistics works on
};

BatchNorm::BatchNorm(const BatchNormOptions& options) : Layer(Definition(options), "BatchNorm") {}

const BatchNorm::Definition& BatchNorm::definition() const {
  const auto* own = as<Definition>();
  if (own == nullptr) fail("this BatchNorm handle was overwritten with another kind of layer");
  return *own;
}

void BatchNorm::take_statistics_from(Statistics statistics) const { definition().statistics = std::move(statistics); }

const BatchNormOptions& BatchNorm::options() const { return definition().options; }

bool BatchNorm::is_tracking() const { return !definition().mean.frozen().on() && !definition().use_running.on(); }

std::vector<BatchNorm> BatchNorm::all_in(const Layer& model) {
  std::vector<BatchNorm> found;
  for (const Layer& layer : model.layers()) {
    if (layer.as<Definition>() != nullptr) found.push_back(BatchNorm(layer));
  }
  return found;
}

void BatchNorm::freeze(const Freeze& parts) const {
  const Definition& own = definition();
  for (const Parameter& parameter : {own.scale, own.shift}) parameter.frozen().set(parts.parameters);
  for (const Parameter& state : {own.mean, own.spread, own.count}) state.frozen().set(parts.state);
  own.use_running.set(parts.statistics);
}

void BatchNorm::set_limits(double rmax, double dmax) const {
  require(std::holds_alternative<Renorm>(definition().options.variant),
          "BatchNorm: only the Renorm variant has limits");
  check_limits(rmax, dmax);
  definition().set_limits(rmax, dmax);
}

void BatchNorm::start_finetuning() const {
  definition().finetuned.set(zeros({}, DType::i64));
  set_finetuning(true);
}

void BatchNorm::set_finetuning(bool on) const { definition().finetuning.set(on); }

void BatchNorm::set_statistics(const Tensor& mean, const Tensor& spread, std::optional<Index> count) const {
  const Definition& own = definition();
  require(mean.type() == spread.type(), "set_statistics: the mean is ", mean.type(), ", but the spread is ",
          spread.type());
  require(count.value_or(0) >= 0, "set_statistics: the count must not be negative");
  for (Index i = 0; i < mean.size(); ++i) {
    require(std::isfinite(mean.at(i)) && std::isfinite(spread.at(i)) && spread.at(i) >= 0, "set_statistics: channel ",
            i, " has the mean ", mean.at(i), " and the spread ", spread.at(i));
  }
  own.mean.set(mean);
  own.spread.set(spread);
  if (count || !constant_weight(own.options.averaging)) own.count.set(Tensor({}, {count.value_or(unknown_count)}));
}

}  // namespace cotan
