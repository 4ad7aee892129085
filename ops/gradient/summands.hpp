// A value that is used T times gets T gradients, and adding those one by one takes T passes over it. Some kinds can be
// added all at once instead, before they are ever computed alone.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan::detail_ {

struct Summand {
  using Kind = std::pair<int, Index>;  // with a size or an axis that they must share
  Kind kind;
  /// How many of that kind are best taken together.
  Index most;
};

std::optional<Summand> as_summand(const Var& gradient);
Var add_summands(const Vars& gradients);

}  // namespace cotan::detail_
