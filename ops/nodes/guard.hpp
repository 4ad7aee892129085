// An error for bad data, from a function that is built of other ops.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan::detail {

/// `value` again. When the program runs, it is an error of `name` unless `condition` is true everywhere.
Var guarded(const Var& value, const Var& condition, std::string name, std::string complaint);

/// The same for i64 values that must be from 0 to `last`. `explain` gets the first that is not, and its position.
Var within(const Var& values, Index last, std::string name, std::function<std::string(Index, Index)> explain);

}  // namespace cotan::detail
