// Folding inference batch norm into the weights of the product or the convolution before it.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail {

/// The folded weights are ordinary nodes that depend on parameters alone. A program computes those once, and again
/// whenever a parameter has changed, so they are never stale.
extern const Rewrite fold_into_weights;

/// Whether the values come from parameters and constants alone, by a short way.
bool independent_of_inputs(Vars pending);

}  // namespace cotan::detail
