// What all variants of batch norm share: checking the operands, measuring the batch, updating the state, and applying
// the result. A variant is then a few lines of per-channel algebra, in f64 with the reduced axes kept as 1.
#pragma once

#include <cotan/ops/batch_norm.hpp>

namespace cotan::detail_ {

struct Statistics {
  Var count;  // of the elements in each channel
  Var mean;
  Var variance;
  Var inverse_std{};
};

/// A trainer's sample weights, if the first axis of x may hold its samples. The trainer checks that it does.
Var sample_weights_for(const Var& x);

class NormBatch {
 public:
  NormBatch(const char* name, const Vars& shards, const NormOptions& options);

  /// The reduced axes.
  const Axes& axes() const { return axes_; }

  /// Null unless the statistics are shared with other processes.
  const Shard* shard() const { return shard_; }

  /// Whether a trainer's sample weights count in the statistics.
  bool is_weighted() const { return weights_.has_value(); }

  /// A caller's per-channel operand, or `fallback` if it was left out.
  Var per_channel(const Var& given, const char* what, double fallback = 0) const;

  /// A caller's scalar as f64. A number must lie from `least` to `most`.
  Var scalar(const Term& given, const char* what, double least,
             double most = std::numeric_limits<double>::infinity()) const;

  /// A per-channel value in the form that the caller gets: the reduced axes dropped, and the dtype of the parameters.
  Var published(const Var& value) const;

  /// How many elements each channel has, masked or not.
  double elements() const;

  Statistics measure() const;

  /// The state after this batch. It is in f64, and not yet guarded against bad channels.
  Running averaged(const Running& running, const Statistics& batch) const;

  /// slope * (x - centre) + offset, for each shard.
  Vars transformed(const Var& slope, const Var& centre, const Var& offset) const;

  Normalized result(const Vars& outputs, const Statistics& batch, const Running& running) const;

  /// An Error that names the function, its data and the user's line.
  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    if (!condition) fail(graph_.origin(), name_, "(", types_of(shards_), "): ", parts...);
  }

  Var scale, shift, epsilon;
  /// If cuDNN was asked for, the epsilon to give it.
  std::optional<double> cudnn;

 private:
  Var filled(double value) const;
  Statistics measure_weighted() const;
  Statistics over_all_processes(const Statistics& own) const;

  const char* name_;
  Vars shards_;
  Var mask_;
  Var weights_;
  Graph graph_;
  Axes axes_;
  Shape channels_;
  const Shard* shard_ = nullptr;
};

}  // namespace cotan::detail_
