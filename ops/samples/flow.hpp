// Whether a function mixes the samples of a batch. Cutting into batches, sample weights, processes that share a batch
// and `batch_jacobian` all ask here. The ops' axes give half of the answer. But `x / x.size(0)` hides the count of
// samples in a constant, so the other half comes from comparing the function's graphs for two counts.
#pragma once

#include <cotan/engine/detail/follow.hpp>
#include <map>

namespace cotan::detail_ {

/// What a function has made of inputs whose first axis counts the samples.
struct TracedBatch {
  Vars inputs, outputs;

  Index samples() const { return inputs[0].size(0); }
};

/// Where the samples are in each value of a trace. It adds lowerings to the graph, which nothing reads.
class SampleFlow {
 public:
  /// The rules do not name an axis of size 1, so there must be at least two samples.
  explicit SampleFlow(TracedBatch trace);

  const Graph& graph() const { return trace_.inputs[0].graph(); }
  /// Nowhere, in a value that all samples share.
  AxisPlace place(Id value) const { return value < std::ssize(places_) ? places_[value] : AxisPlace(); }
  bool is_on_first_axis(const Var& value) const;

  /// The first node that mixes the samples or tells their positions apart, if any, and other than by a total. A random
  /// draw does not: it is as good in one position as in another.
  const Node* mixer() const { return mixer_; }
  /// The nodes that sum over the samples, or take their maximum or their moments.
  const std::vector<const Node*>& totals() const { return totals_; }
  /// The nodes of ops that say nothing of their axes, and whose shapes suggest that they keep the samples apart. The
  /// other answers assume that they do.
  const std::vector<const Node*>& unknown() const { return unknown_; }
  /// A boolean scalar that tests that when it runs: each gives for the first sample alone, and for the last, what it
  /// gives for them in the batch.
  Var test_of_unknown() const;

  /// How the trace differs from one for another count of samples, other than in the length of their axis.
  struct Differences {
    /// The constants of one element, by their values' ids, with what they are in the other trace.
    std::map<Id, double> numbers;
    /// The first node that differs in any other way.
    const Node* node = nullptr;
  };
  /// An imported model works out small results of constants as it is built, so one trace may have a constant where the
  /// other computes it. `evaluate`, from a caller that can run programs, compares those. Without it they count as
  /// equal.
  using Evaluate = std::function<Tensor(const Var&)>;
  Differences differences(const TracedBatch& other, const Evaluate& evaluate = {}) const;

  /// Why a sample's outputs are no function of its own inputs alone, as in "main.cpp:3: softmax(f32[8,2]) mixes the
  /// samples". Nothing if they are.
  std::optional<std::string> why_mixed(const TracedBatch& other, const Evaluate& evaluate = {}) const;

 private:
  friend class TraceComparison;

  void walk(const std::vector<const Node*>& nodes);
  /// Each of these returns false if the node mixes the samples.
  bool pass(const Node& node, std::size_t lead);
  bool pass_by_rule(const Node& node, const Passage& passage);
  bool pass_lowering(const Node& node, const Vars& lowered);
  bool pass_unknown(const Node& node, std::size_t lead);
  /// For a value that no sample has reached, and that an op lines up with them: whether it is the same for each.
  bool line_up(Id value, AxisPlace at);
  bool set_place(Id value, AxisPlace at);

  TracedBatch trace_;
  std::vector<AxisPlace> places_;
  std::map<const Node*, Vars> passed_;  // with the outputs of its lowering, if the samples went through that
  const Node* mixer_ = nullptr;
  std::vector<const Node*> totals_, unknown_;
};

/// The bytes that each sample has of a constant, if they all have the same.
std::optional<std::vector<std::byte>> common_sample(const Tensor& constant, AxisPlace place, Index samples);

/// One number for each sample, shaped to broadcast to a value that has the samples at `place`.
Var spread_over(const Var& numbers, const Type& type, AxisPlace place);

/// A boolean scalar: whether two ways to compute in `dtype` have given the same, but for rounding of numbers of the
/// size `scale`.
Var agree(const Var& a, const Var& b, const Var& scale, DType dtype);

}  // namespace cotan::detail_
