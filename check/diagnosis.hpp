// Recognises the usual mistakes from the pattern of a gradient's wrong entries.
#pragma once

#include <cotan/check/gradient_report.hpp>
#include <cotan/engine/tensor.hpp>

namespace cotan::detail {

/// `found` is the whole gradient as bprop gave it. `untransposed` is what the Jacobian would give in place of its
/// transpose, if that is known.
std::string diagnose(const InputReport& input, const Tensor& found, std::span<const double> untransposed = {});

}  // namespace cotan::detail
