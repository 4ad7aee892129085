// Describes a gradient's wrong entries, and recognises the usual mistakes from their pattern.
#pragma once

#include <cotan/check/gradient_report.hpp>
#include <cotan/engine/tensor.hpp>

namespace cotan::detail_ {

/// The report's entry for element `flat` of a gradient whose elements have a `typical` size.
GradientEntry compared(const Shape& shape, Index flat, double bprop, double expected, double typical);

/// `found` is the whole gradient as bprop gave it. `untransposed` is what the Jacobian would give in place of its
/// transpose, if that is known.
std::string diagnose(const InputReport& input, const Tensor& found, std::span<const double> untransposed = {});

}  // namespace cotan::detail_
