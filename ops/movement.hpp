// Ops that rearrange or convert elements. `reshape` and `broadcast_to` are among the engine's primitives.
#pragma once

#include <cotan/engine/primitives.hpp>

namespace cotan {

Var cast(const Operand& x, DType dtype);

/// Axis i of the result is axis order[i] of x.
Var transpose(const Operand& x, const Axes& order);

/// Sums over the axes along which `shape` broadcasts to x's shape: the gradient of `broadcast_to`.
Var sum_to(const Operand& x, const Shape& shape);

/// Swaps the last two axes.
Var transpose(const Operand& x);

/// Merges all axes but the first.
Var flatten(const Operand& x);

}  // namespace cotan
