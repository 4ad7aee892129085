// A metric of a whole data set, computed batch by batch. Averaging the batches' values is right only for a plain mean.
// But a sum, a weighted mean, a root mean square and a largest error are all functions of *totals*: of sums and maxima
// over the samples, and of counts. Those can be merged over the batches, and the function applied once at the end.
//
// The totals are found by building the metric for two batch sizes, and comparing. For a metric that has no such
// form, an accumulator knows only the mean of the batches.
#pragma once

#include <cotan/engine/detail/scope.hpp>
#include <cotan/run/program.hpp>
#include <cotan/train/team.hpp>

namespace cotan::detail_ {

/// A metric's value for one batch: an f64 scalar, of whose graph only the nodes from number `first` can mix the
/// samples.
struct MetricValue {
  Id first;
  Var value;
  /// For a trial. It takes back the parameters that building the trial has created.
  std::shared_ptr<Graph::Transaction> never_committed{};
  /// And of a trial, the inputs.
  Vars inputs{};
};

inline constexpr Index trial_samples = 6;

/// Builds the same metric for so many samples, in a graph of its own.
using MetricBuilder = std::function<MetricValue(Index samples)>;

/// What a program must give for a MetricAccumulator: this rank's `term` of the batch's value, and then its share of
/// each total.
Vars with_totals(const Var& term, const MetricValue& metric, const MetricBuilder& builder);
Vars without_totals(const Var& term);

/// How a metric depends on the count of samples.
enum class Growth : std::uint8_t {
  mean,     ///< not at all: it is the mean of its parts' values, each weighted by its samples
  sum,      ///< in proportion: it is the sum of its parts' values
  partly,   ///< as a sum plus something else
  other,    ///< it is another function of totals, as a root mean square is
  unknown,  ///< it has no totals
};
Growth growth_of(const MetricBuilder& metric);

struct Decomposition;

/// Merges the batches of an evaluation. A total that depends on another, as a variance does on the mean, takes a
/// further pass over them.
class MetricAccumulator {
 public:
  explicit MetricAccumulator(Team team) : team_(std::move(team)) {}

  /// Before and after a batch runs. The outputs are those of `with_totals`, for one metric after another.
  void prepare(const Vars& outputs) const;
  void add(const Program& program, const Vars& outputs, Index samples);
  /// Returns whether the batches must be read once more.
  bool end_pass();

  std::size_t size() const { return metrics_.size(); }
  Index samples() const { return samples_; }
  bool has_totals(std::size_t metric) const { return metrics_[metric].parts != nullptr; }
  double of_whole(std::size_t metric) const;
  /// Each batch counts as often as it has samples.
  double mean_of_batches(std::size_t metric) const { return metrics_[metric].weighted / static_cast<double>(samples_); }

 private:
  struct Entry {
    /// Null unless all batches have the same totals.
    std::shared_ptr<Decomposition> parts;
    std::vector<Tensor> totals{};
    double weighted = 0;
  };

  void merge_ranks(Entry& entry) const;

  Team team_;
  std::vector<Entry> metrics_;
  Index samples_ = 0;
  int pass_ = 0;
};

}  // namespace cotan::detail_
