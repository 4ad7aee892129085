// Errors from functions that are built of other ops, in the same form as those from a `setup` or a kernel.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan::detail_ {

/// Returns `check()`. An Error from it comes out with the user's line, `name` and the types of the operands.
template <class Check>
auto checked(const char* name, const Vars& operands, const Check& check) {
  try {
    return check();
  } catch (const Error& error) {
    fail(operands.at(0).graph().origin(), name, "(", types_of(operands), "): ", error.what());
  }
}

}  // namespace cotan::detail_
