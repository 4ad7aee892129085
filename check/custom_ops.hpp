// What differences of the whole function cannot show about the ops that users write, which are those defined outside
// cotan's namespace. The function may never call a member such as `lower`, and yet `vmap`, an export or a layout will.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/check/site.hpp>

namespace cotan::detail_ {

/// Adds the first fault of such an op to the report of the subject, and a note for each member that it cannot check.
void check_custom_ops(const Subject& subject, const CheckOptions& options, GradientReport& report);

/// Describes output gradients that show that the node's gradient is not linear, in its own dtype or in f64.
std::optional<std::string> find_nonlinearity(const Site& site, const CheckOptions& options);

}  // namespace cotan::detail_
