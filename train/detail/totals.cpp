#include <cmath>
#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/gradient.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/train/detail/totals.hpp>
#include <cotan/train/detail/weights.hpp>
#include <map>

namespace cotan::detail_ {

/// A metric taken apart into its totals, and a formula of them.
struct Decomposition {
  struct Total {
    Parameter value;
    bool is_maximum, is_count;
    int pass;  // over the data, in which it can be measured
  };

  /// `values` are f64.
  void set(const std::vector<Tensor>& values) const {
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i].value.set(values[i].to(totals[i].value.value().dtype()));
  }

  double result(const std::vector<Tensor>& values) {
    set(values);
    if (!program) program = compile(formula, {.device = {.threads = 1}});
    program->fprop();
    return program->value(formula).item();
  }

  std::vector<Total> totals;
  std::string layout;  // equal for batches whose totals can be merged
  Var formula;         // of the totals, in a graph of its own
  std::optional<Program> program;
};

namespace {

/// Marks a batch's value with its decomposition, so that this can be found from a program's outputs.
struct MarkedMetric {
  std::shared_ptr<Decomposition> parts;

  static std::string name() { return "metric"; }
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& inputs) { return inputs; }
};

/// A metric with its moments written as sums, and those of its values that may be totals.
struct Candidates {
  explicit Candidates(const MetricValue& metric) : root(with_moments_as_sums(metric.value, metric.first)) {
    const Graph& graph = metric.value.graph();
    for_each_live({root}, [&](const Node& node) {
      const Var value = graph.var(node.first_output);
      const bool is_number = made_by<Constant>(value) != nullptr && value.rank() == 0;
      const bool reduces =
          made_by<Sum>(value) != nullptr || made_by<MatMul>(value) != nullptr || made_by<Max>(value) != nullptr;
      if (graph.producer(value.id()) >= metric.first && (is_number || reduces)) values.push_back(value);
    });
  }

  Var root;
  Vars values;
};

enum class TotalKind : std::uint8_t { none, sum, maximum, count, inverse_count, unknown };

/// Tells what a candidate is, by comparing it with its counterpart in a graph for twice as many samples.
TotalKind kind_of_total(const Var& once, const Var& twice) {
  if (once.node().op->name() != twice.node().op->name()) return TotalKind::unknown;
  if (const auto* number = made_by<Constant>(once)) {
    const Tensor& other = made_by<Constant>(twice)->value;
    if (number->value == other) return TotalKind::none;
    if (is_half(once.dtype())) return TotalKind::unknown;  // it could not hold the count of a data set
    if (other.item() == 2 * number->value.item()) return TotalKind::count;
    return 2 * other.item() == number->value.item() ? TotalKind::inverse_count : TotalKind::unknown;
  }
  if (once.type() != twice.type() || once.input(0).size() == twice.input(0).size()) return TotalKind::none;
  if (2 * once.input(0).size() != twice.input(0).size()) return TotalKind::unknown;
  return made_by<Max>(once) != nullptr ? TotalKind::maximum : TotalKind::sum;
}

/// The totals among the candidates, by their ids. There are none if the metric has no such form.
std::map<Id, TotalKind> find_totals(const Vars& candidates, const MetricBuilder& builder) {
  Vars once;
  Vars twice;
  try {
    once = Candidates(builder(trial_samples)).values;
    twice = Candidates(builder(2 * trial_samples)).values;
  } catch (const std::exception&) {
    return {};  // it is written for one batch size
  }
  if (once.size() != candidates.size() || twice.size() != candidates.size()) return {};
  std::map<Id, TotalKind> kinds;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const TotalKind kind = kind_of_total(once[i], twice[i]);
    if (kind == TotalKind::none) continue;
    if (kind == TotalKind::unknown || once[i].type() != candidates[i].type()) return {};
    kinds.emplace(candidates[i].id(), kind);
  }
  return kinds;
}

/// What a value depends on, other than by way of a total.
struct Dependence {
  bool on_samples = false;
  bool on_count = false;
  int passes = 0;  // before its sums and maxima are known
};

/// Null if the metric is no function of totals. `shares` gets the batch's share of each.
std::shared_ptr<Decomposition> decompose(const MetricValue& metric, const MetricBuilder& builder, Vars& shares) {
  const Graph& graph = metric.value.graph();
  const Candidates candidates(metric);
  const std::map<Id, TotalKind> kinds = find_totals(candidates.values, builder);
  if (kinds.empty()) return nullptr;

  auto parts = std::make_shared<Decomposition>();
  std::vector<Dependence> dependences(graph.node_count());
  bool counts_reach_samples = false;  // such a count may be a size or an index, which must stay the batch's own
  const Var formula = rebuilt(candidates.root, [&](const Node& node, const Vars& inputs) -> std::optional<Vars> {
    Dependence own{.on_samples = op_cast<Input>(node.op) != nullptr};
    for (const Id input : node.inputs) {
      const Dependence& other = dependences[graph.producer(input)];
      own = {own.on_samples || other.on_samples, own.on_count || other.on_count, std::max(own.passes, other.passes)};
    }
    own.on_count = own.on_count && own.passes == 0;
    counts_reach_samples =
        counts_reach_samples || (own.on_count && (own.on_samples || kinds.contains(node.first_output)));
    dependences[graph.producer(node.first_output)] = own;
    if (!kinds.contains(node.first_output)) return std::nullopt;

    const TotalKind kind = kinds.at(node.first_output);
    const bool is_count = node.inputs.empty();
    dependences[graph.producer(node.first_output)] = {.on_count = is_count, .passes = is_count ? 0 : own.passes + 1};
    const auto upright = [&](const Var& x) { return kind == TotalKind::inverse_count ? 1 / x : x; };
    const Var share = shares.emplace_back(upright(graph.add(node.op, inputs)[0]));
    parts->totals.push_back({Parameter(ones(share.shape(), share.dtype()), Role::setting), kind == TotalKind::maximum,
                             is_count, own.passes});
    parts->layout += message(static_cast<int>(kind), share.type());
    return Vars{upright(graph.parameter(parts->totals.back().value))};
  });
  if (counts_reach_samples || dependences[graph.producer(candidates.root.id())].on_samples) {
    shares.clear();
    return nullptr;
  }
  const Graph apart(Phase::inference);
  parts->formula = transform({formula}, apart, [&](const Node& node, const Vars& inputs) {
    const auto* read = op_cast<Read>(node.op);
    return read != nullptr ? Vars{apart.parameter(read->parameter)} : apart.add(node.op, inputs);
  })[0];
  return parts;
}

/// Whether the formula is linear in sums that one pass gives: its slopes in those then depend on none of them.
bool is_linear(const Decomposition& parts) {
  const Graph& graph = parts.formula.graph();
  Vars sums;
  for (const Decomposition::Total& total : parts.totals) {
    if (total.is_maximum || total.pass > 0) return false;
    if (const std::optional<Var> read = graph.find(total.value); read && !total.is_count) sums.push_back(*read);
  }
  if (sums.empty()) return true;
  const std::vector<bool> live = live_nodes(graph, gradients(parts.formula, sums, {.unreached = Unreached::zeros}));
  return std::ranges::none_of(sums, [&](const Var& total) { return live[graph.producer(total.id())]; });
}

void merge_into(Tensor& total, std::span<const double> share, bool is_maximum) {
  const View<double> values = total.view<double>();
  std::ranges::transform(values, share, values.begin(), [&](double a, double b) {
    if (!is_maximum) return a + b;
    return std::isnan(b) ? b : std::max(a, b);
  });
}

Tensor empty_total(const Decomposition::Total& total) {
  return full(total.value.value().shape(), total.is_maximum ? -std::numeric_limits<double>::infinity() : 0, DType::f64);
}

/// Calls `visit` with each metric's number, its decomposition, and its value and shares.
void for_each_metric(
    const Vars& outputs,
    const std::function<void(std::size_t, const std::shared_ptr<Decomposition>&, std::span<const Var>)>& visit) {
  std::span rest(outputs);
  for (std::size_t metric = 0; !rest.empty(); ++metric) {
    const std::shared_ptr<Decomposition>& parts = made_by<MarkedMetric>(rest[0])->parts;
    const std::size_t count = 1 + (parts ? parts->totals.size() : 0);
    visit(metric, parts, rest.first(count));
    rest = rest.subspan(count);
  }
}

}  // namespace

Vars with_totals(const Var& term, const MetricValue& metric, const MetricBuilder& builder) {
  Vars outputs;
  std::shared_ptr<Decomposition> parts = decompose(metric, builder, outputs);
  outputs.insert(outputs.begin(), apply(MarkedMetric{std::move(parts)}, term));
  return outputs;
}

Vars without_totals(const Var& term) { return {apply(MarkedMetric{}, term)}; }

Growth growth_of(const MetricBuilder& metric) {
  std::array<double, 3> values{};  // for some samples, and for the same twice and thrice over
  bool is_plain = false;
  try {
    Vars shares;
    const MetricValue trial = metric(trial_samples);
    const std::shared_ptr<Decomposition> parts = decompose(trial, metric, shares);
    if (!parts) return Growth::unknown;
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::vector<Tensor> totals;
      for (const Decomposition::Total& total : parts->totals) {
        const double any = std::sqrt(static_cast<double>(2 + totals.size()));
        totals.push_back(full(total.value.value().shape(), any * static_cast<double>(total.is_maximum ? 1 : i + 1)));
      }
      values.at(i) = parts->result(totals);
    }
    is_plain = is_linear(*parts);
  } catch (const std::exception&) {
    return Growth::unknown;
  }
  const double rise = values[1] - values[0];
  if (std::abs(rise) <= 1e-5 * std::abs(values[0])) return is_plain ? Growth::mean : Growth::other;
  if (!(std::abs(values[2] - values[1] - rise) < 1e-3 * std::abs(rise))) return Growth::other;
  return is_plain && std::abs(values[0] - rise) < 1e-5 * std::abs(rise) ? Growth::sum : Growth::partly;
}

void MetricAccumulator::prepare(const Vars& outputs) const {
  if (pass_ == 0) return;
  for_each_metric(outputs, [&](std::size_t metric, const std::shared_ptr<Decomposition>& parts, std::span<const Var>) {
    const Entry& entry = metrics_.at(metric);
    if (entry.parts && parts && parts->layout == entry.parts->layout) parts->set(entry.totals);
  });
}

void MetricAccumulator::add(const Program& program, const Vars& outputs, Index samples) {
  if (pass_ == 0) samples_ += samples;
  for_each_metric(
      outputs, [&](std::size_t metric, const std::shared_ptr<Decomposition>& parts, std::span<const Var> values) {
        if (metric == metrics_.size()) {
          Entry& added = metrics_.emplace_back(Entry{parts});
          if (parts) std::ranges::transform(parts->totals, std::back_inserter(added.totals), empty_total);
        }
        Entry& entry = metrics_[metric];
        if (pass_ == 0) entry.weighted += static_cast<double>(samples) * program.value(values[0]).item();
        if (entry.parts && (!parts || parts->layout != entry.parts->layout)) entry.parts = nullptr;
        for (std::size_t i = 0; entry.parts && i < parts->totals.size(); ++i) {
          if (parts->totals[i].pass == pass_)
            merge_into(entry.totals[i], program.value(values[i + 1]).to_vector(), parts->totals[i].is_maximum);
        }
      });
}

void MetricAccumulator::merge_ranks(Entry& entry) const {
  if (pass_ == 0) entry.weighted = team_.all_sum(Tensor({}, {entry.weighted})).item();
  const Tensor layout({}, {Stream(0).fork(entry.parts ? entry.parts->layout : "").bits(0)});
  if (on_any_rank(team_, team_.broadcast(layout) != layout)) entry.parts = nullptr;
  for (std::size_t i = 0; entry.parts && i < entry.totals.size(); ++i) {
    const Decomposition::Total& total = entry.parts->totals[i];
    if (total.pass != pass_) continue;
    const Index size = entry.totals[i].size();
    Tensor all = zeros({team_.ranks(), size}, DType::f64);
    std::ranges::copy(entry.totals[i].view<double>(), all.view<double>().begin() + team_.rank() * size);
    all = team_.all_sum(std::move(all));
    entry.totals[i] = empty_total(total);
    for (int rank = 0; rank < team_.ranks(); ++rank)
      merge_into(entry.totals[i], all.view<double>().subspan(rank * size, size), total.is_maximum);
  }
}

bool MetricAccumulator::end_pass() {
  const auto is_later = [&](const Decomposition::Total& total) { return total.pass > pass_; };
  bool more = false;
  for (Entry& entry : metrics_) {
    if (team_.ranks() > 1) merge_ranks(entry);
    more = more || (entry.parts && std::ranges::any_of(entry.parts->totals, is_later));
  }
  ++pass_;
  return more;
}

double MetricAccumulator::of_whole(std::size_t metric) const {
  const Entry& entry = metrics_[metric];
  return entry.parts ? entry.parts->result(entry.totals) : mean_of_batches(metric);
}

}  // namespace cotan::detail_
