// Judges gradients by central differences of the sum of the outputs, each weighted by its output gradient.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/check/subject.hpp>

namespace cotan::detail_ {

struct DifferencesReport {
  /// One for each checked source, without its type and its verdict.
  std::vector<InputReport> inputs;
  /// Describes the first kink at which bprop's slope is not between those of the two sides.
  std::optional<std::string> wrong_subgradient;
};

/// `gradients` are what bprop gives for the checked sources of a widened subject, with these output gradients.
DifferencesReport compare_with_differences(const Subject& wide, const Subject& gradients,
                                           const std::vector<Tensor>& output_gradients, Stream stream,
                                           const CheckOptions& options);

}  // namespace cotan::detail_
