// Storing new values in many parameters.
#pragma once

#include <cotan/compiler/computation.hpp>

namespace cotan::detail_ {

/// One step for all of them, frozen or not.
Update assignments(Parameters targets, Vars values);

}  // namespace cotan::detail_
