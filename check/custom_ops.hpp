// What differences of the whole function cannot show about the ops that users write, which are those defined outside
// cotan's namespace. cotan's own are held to the same by its tests.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/check/subject.hpp>

namespace cotan::detail {

/// Adds the first fault of such an op to the report of the subject, and a note for each member that it cannot check.
void check_custom_ops(const Subject& subject, const CheckOptions& options, GradientReport& report);

}  // namespace cotan::detail
