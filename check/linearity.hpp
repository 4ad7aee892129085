// A gradient is the transposed Jacobian times dy, so it is linear in dy. Differences try one dy of ordinary size, and
// training brings all others.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/check/site.hpp>

namespace cotan::detail {

/// Describes output gradients that show that the node's gradient is not linear, in its own dtype or in f64.
std::optional<std::string> find_nonlinearity(const Site& site, const CheckOptions& options);

}  // namespace cotan::detail
