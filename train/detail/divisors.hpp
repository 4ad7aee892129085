// A mean with class weights or ignored labels divides by the total weight of its samples, so the mean of a data set is
// not the mean of its batches' means. It is once every batch divides as if it had the mix of the whole set.
#pragma once

#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/nodes/loss.hpp>

namespace cotan::detail {

class Divisors {
 public:
  /// Before a graph is built: for evaluating so many samples, or without a count for training, where a batch stands
  /// alone.
  void start(std::optional<Index> samples) {
    samples_ = samples;
    instead = nullptr;
    if (samples) weights_.clear();
  }

  /// See GraphOptions::divisor.
  Var operator()(const Var& weight) {
    if (instead) return instead(weight);
    if (!samples_) return shard_divisor(weight);
    if (means_.size() == weights_.size()) means_.emplace_back(ones({}, DType::f64), Role::setting);
    const Var mean = weight.graph().parameter(means_[weights_.size()]);
    weights_.push_back(cast(weight, DType::f64));
    return cast(mean * *samples_, weight.dtype());
  }

  /// The batch's total weight, for each weighted mean in the latest graph.
  const Vars& weights() const { return weights_; }

  /// The mean weight of a sample of the whole set.
  void set_mean(std::size_t which, double weight) const { set_number(means_.at(which), weight); }

  /// While a loss is built for a single sample, this is asked.
  std::function<Var(const Var& weight)> instead;

 private:
  std::optional<Index> samples_;
  Vars weights_;
  Parameters means_;
};

}  // namespace cotan::detail
