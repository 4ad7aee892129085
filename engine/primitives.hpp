// The few ops that the engine emits itself. They change only how a value is seen.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// The same value, through which no gradient flows.
Var stop_gradient(const Operand& x);

/// The same elements in the same order. One size may be -1, which stands for whatever is left.
Var reshape(const Operand& x, const Shape& shape);

Var broadcast_to(const Operand& x, const Shape& shape);

/// A constant of x's type with `value` in every element.
Var full_like(const Operand& x, double value);

}  // namespace cotan
