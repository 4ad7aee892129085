#include <cmath>
#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/layers/batch_norm.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/norm/batch.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/samples/flow.hpp>
#include <cotan/train/detail/padded_batch.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/statistics.hpp>
#include <unordered_set>

namespace cotan {
namespace detail_ {

/// For each channel, in f64: the count of its finite elements so far, their mean, and their summed squared deviation.
struct ChannelTotals {
  /// Merges a shard in, by the formula of Chan, Golub and LeVeque.
  void add(const Var& shard, const NormOptions& norm) const {
    const Graph& graph = shard.graph();
    const Axes axes = norm.axes.reduced(shard.rank());
    const Var x = cast(shard, DType::f64);
    const Var valid = norm.mask.has_value() ? is_finite(x) & norm.mask : is_finite(x);
    Var each = cast(valid, DType::f64);
    if (const Var weights = sample_weights_for(shard); weights.has_value() && axes.contains(0))
      each *= spread_over(weights, x.type(), {0});
    const auto total = [&](const Var& values) { return sum(each * where(valid, values, 0), axes); };
    const Var own_count = sum(each, axes);
    const Var own_mean = total(x) / or_one(own_count);
    const Var own_squares = total(square(x - reshape(own_mean, reduced_shape(x.shape(), axes))));

    const auto read = [&](const Parameter& kept) {
      if (!kept.has_value()) kept.set(Tensor(own_mean.type()));
      return graph.parameter(kept);
    };
    const Var before = read(count);
    const Var shift = own_mean - read(mean);
    const Var share = own_count / or_one(before + own_count);
    graph.update(squares, read(squares) + own_squares + square(shift) * before * share);
    graph.update(mean, read(mean) + shift * share);
    graph.update(count, before + own_count);
  }

  /// As a training batch of them all would normalize.
  Running statistics(const Var& x) const {
    const Graph& graph = x.graph();
    const DType dtype = compute_dtype(x.dtype());
    return {.mean = cast(graph.parameter(mean), dtype),
            .variance = cast(graph.parameter(squares) / or_one(graph.parameter(count)), dtype)};
  }

  static Var or_one(const Var& weight) { return where(weight > 0, weight, 1); }

  // Settings with a value are what a layer may read without listing them.
  Parameter count{Role::setting}, mean{Role::setting}, squares{Role::setting};
};

}  // namespace detail_

/// What a norm gets depends on the statistics of those before it, so they are measured one after another, each in a
/// pass over the data. A single batch has all the statistics at hand, and needs one pass.
class detail_::Recount {
 public:
  // The work is done on a copy, so that the model's own state and counters stay as they are, whatever happens.
  Recount(const Layer& model, bool all_at_once) : copy_(model.clone()), all_at_once_(all_at_once) {
    const std::vector<BatchNorm> originals = BatchNorm::all_in(model);
    const std::vector<BatchNorm> copies = BatchNorm::all_in(copy_);
    require(!originals.empty(), "the model has no BatchNorm layer to recompute");
    for (std::size_t i = 0; i < copies.size(); ++i) {
      if (!originals[i].is_tracking()) continue;
      Norm& norm = norms_.emplace_back(Norm{originals[i]});
      copies[i].take_statistics_from(
          [this, &norm](const Vars& shards, const NormOptions& options) { return visit(norm, shards, options); });
    }
    require(!norms_.empty(),
            "all of the model's batch norms are frozen, as those of a WeightAverage are, so nothing "
            "would be recomputed: call freeze(false) on it first");
  }

  /// Any sample weights come after the inputs.
  Vars build(Vars inputs, const Roles& roles) {
    if (roles.weighted) {
      weights_ = cast(inputs.back(), DType::f64);
      context_of(weights_.graph()).sample_weights = &weights_;
      inputs.pop_back();
    }
    call_on_batch(copy_, inputs, roles);
    return {inputs[0].graph().constant(Tensor())};  // only what leads to the totals runs
  }

  /// Returns whether another may be needed.
  bool end_pass() {
    ++pass_;
    return std::exchange(measuring_, false) && !all_at_once_ &&
           std::ranges::any_of(norms_, [](const Norm& norm) { return !norm.pass; });
  }

  void store(Index samples, Index batches) const {
    const double too_few = weights_.has_value() ? 0 : 1;
    for (const Norm& norm : norms_) {
      require(!norm.pass || norm.totals.count.value().size() == 0 ||
                  std::ranges::max(norm.totals.count.value().to_vector()) > too_few,
              "a batch norm has a single element in each channel, or none that is finite: it needs more data");
    }
    Parameters all;
    for (const Norm& norm : norms_) std::ranges::copy(norm.layer.state(), std::back_inserter(all));
    const Writing writing(all);
    for (const Norm& norm : norms_) {
      if (!norm.pass) continue;  // inference does not use it
      const BatchNormOptions& options = norm.layer.options();
      const Parameters state = norm.layer.state();  // the mean, the spread and the count
      const Tensor& counts = norm.totals.count.value();
      const auto set = [&](const Parameter& target, const auto& value) {
        const Tensor& old = target.value();
        writing.set(target,
                    generate(old.type(), [&](Index i) { return counts.at(i) > too_few ? value(i) : old.at(i); }));
      };
      set(state[0], [&](Index i) { return norm.totals.mean.value().at(i); });
      set(state[1], [&](Index i) {
        const double all = counts.at(i);  // sample weights can add up to less than one
        const double count = options.tracks == Tracks::unbiased_variance ? std::max(all - 1, std::min(all, 1.0)) : all;
        const double variance = norm.totals.squares.value().at(i) / count;
        return options.tracks == Tracks::inverse_std ? 1 / std::sqrt(variance + options.epsilon) : variance;
      });
      const Index seen = std::max<Index>(state[2].value().view<Index>()[0], 0);  // -1 if it is unknown
      writing.set(state[2],
                  Tensor({}, {seen + (std::holds_alternative<TimeConstant>(options.averaging) ? samples : batches)}));
    }
  }

 private:
  struct Norm {
    BatchNorm layer;
    ChannelTotals totals{};
    std::optional<Index> pass{};  // in which it is measured
  };

  std::optional<Running> visit(Norm& norm, const Vars& shards, const NormOptions& options) {
    if (!norm.pass && (!std::exchange(measuring_, true) || all_at_once_)) norm.pass = pass_;
    if (!norm.pass) return std::nullopt;
    for (const Var& shard : norm.pass == pass_ ? shards : Vars()) norm.totals.add(shard, options);
    return norm.totals.statistics(shards[0]);
  }

  Layer copy_;
  bool all_at_once_;
  std::deque<Norm> norms_;
  Var weights_;  // of the latest graph
  Index pass_ = 0;
  bool measuring_ = false;  // whether this pass has found a norm to measure
};

namespace {

/// Whether a value comes from a batch's moments by way of values for each channel alone.
bool is_running_statistic(const Var& root) {
  Vars pending{root};
  std::unordered_set<Id> seen;
  while (!pending.empty()) {
    const Var value = pending.back();
    pending.pop_back();
    if (value.size() > root.size() || !seen.insert(value.id()).second) continue;
    if (detail_::is_moments(value.node().op) || detail_::is_fused_batch_norm(value.node().op)) return true;
    std::ranges::copy(value.graph().inputs_of(value.node()), std::back_inserter(pending));
  }
  return false;
}

/// Statistics that training tracks outside a BatchNorm layer, as in an imported model, would be left stale.
void require_no_other_norms(const Layer& model, const Dataset& data, std::vector<Index> rows, Line line) {
  std::unordered_set<const void*> others;
  for (const Parameter& state : model.state()) {
    if (is_floating(state.value().dtype()) && !state.frozen().on()) others.insert(state.identity());
  }
  for (const BatchNorm& norm : BatchNorm::all_in(model)) {
    for (const Parameter& state : norm.state()) others.erase(state.identity());
  }
  if (others.empty()) return;
  if (rows.size() == 1) rows.push_back(rows[0]);  // a norm cannot train on one sample
  const Dataset batch = data.select(rows);
  const Graph graph(Phase::train);
  const Graph::Transaction never_committed(graph);
  const Vars inputs = detail_::add_inputs(graph, detail_::tensor_types(batch.inputs()), line);
  try {
    model.call(inputs);
  } catch (const Error&) {
    return;  // a model that cannot train tracks nothing
  }
  for (const auto& [state, value] : graph.updates()) {
    require(!others.contains(state.identity()) || !is_running_statistic(value), "'", state.name(),
            "' is a statistic of a norm that is no BatchNorm layer, such as an imported one, and cannot be recomputed. "
            "To keep it as it is, freeze it, or import without train_norms");
  }
}

}  // namespace

void recompute_statistics(const Layer& model, const Dataset& data, const RecomputeOptions& options, Line line) {
  model.state();  // an error unless the model has its shapes
  const std::vector<std::vector<Index>> batches = data.batches(options.batch, {.seed = options.seed});
  if (!batches.empty()) require_no_other_norms(model, data, batches[0], line);
  detail_::Recount recount(model, /*all_at_once=*/batches.size() == 1);
  do {
    detail_::Programs programs(
        Phase::inference, {.seed = options.seed},
        [&](const Vars& inputs) { return recount.build(inputs, detail_::roles_of(data)); },
        [&](const Vars& outputs) { return compile(outputs, {.device = options.device}); });
    for (const std::vector<Index>& rows : batches) {
      const Dataset batch = data.select(rows);
      std::vector<Tensor> inputs(batch.inputs().begin(), batch.inputs().end());
      if (batch.weights() != nullptr) inputs.push_back(*batch.weights());
      programs.run(inputs, line);
    }
  } while (recount.end_pass());
  recount.store(data.size(), std::ssize(batches));
}

}  // namespace cotan
