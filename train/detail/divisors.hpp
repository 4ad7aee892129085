// A mean with class weights or ignored labels divides by the total weight of its samples, so the mean of a data set is
// not the mean of its batches' means. It is once every batch divides as if it had the mix of the whole set.
#pragma once

#include <cotan/engine/primitives.hpp>
#include <cotan/ops/elementwise.hpp>

namespace cotan::detail {

class Divisors {
 public:
  /// Before a graph is built for so many samples.
  void start(Index samples) {
    samples_ = samples;
    weights_.clear();
  }

  /// See GraphOptions::divisor.
  Var operator()(const Var& weight) {
    if (means_.size() == weights_.size()) means_.emplace_back(ones({}, DType::f64), Role::setting);
    const Var mean = weight.graph().parameter(means_[weights_.size()]);
    weights_.push_back(cast(weight, DType::f64));
    return cast(mean * samples_, weight.dtype());
  }

  /// The batch's total weight, for each weighted mean in the latest graph.
  const Vars& weights() const { return weights_; }

  /// The mean weight of a sample of the whole set.
  void set_mean(std::size_t which, double weight) const { means_.at(which).edit<double>()[0] = weight; }

 private:
  Index samples_ = 0;
  Vars weights_;
  Parameters means_;
};

}  // namespace cotan::detail
