// A loss and the metrics count only real steps. The lengths of a model's outputs and of the targets come after those as
// more of them, so they go wherever the samples go, and the function is masked where it is finally called.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/metrics.hpp>

namespace cotan::detail_ {

/// The model's outputs for a batch's inputs.
Vars call_on_batch(const Layer& model, Vars inputs, const Roles& roles);

/// Which of a model's outputs are padded, and along which axis.
struct PaddedOutput {
  std::size_t number;
  /// They are the same where the steps of one sample follow those of another.
  int axis, sample_axis;
  /// See PaddedValue.
  bool is_raw;
};

/// Appends the lengths of those that are.
std::vector<PaddedOutput> append_lengths(Vars& outputs);
inline std::vector<PaddedOutput> padded_among(Vars outputs) { return append_lengths(outputs); }

/// Pads two batches until they differ only in their counts of samples.
void pad_alike(Tensor& a, Tensor& b);

/// The metric as a function of outputs and targets that are followed by their lengths.
Metric masked_metric(const Metric& metric, const std::vector<PaddedOutput>& padded, const Roles& roles);

}  // namespace cotan::detail_
