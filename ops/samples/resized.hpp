// Shapes are concrete, so what a function makes of a size shows only in a second trace, for another size.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail_ {

/// Whether the `other` node's op is `op`, but for the sizes that it holds. Of one without `==` only the name is known.
bool is_resized(const OpPtr& op, const Graph& graph, const Node& other);

}  // namespace cotan::detail_
