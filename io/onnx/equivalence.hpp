// Whether a graph for all sizes is right at one size. It cannot be compared as it is with the graph that was written
// for that size, which has numbers for its formulas, and lacks each reshape, slice or sum that does nothing there. So
// both are imported at that size and written again, which folds the formulas and drops such nodes.
#pragma once

#include <cotan/io/onnx/writer.hpp>

namespace cotan::detail {

/// The graph as export writes it after an import with inputs of these types.
Written specialized(const Written& written, const Types& inputs);

/// Whether both compute each output by the same operators from the same inputs, weights and constants.
bool same_computation(const Written& a, const Written& b);

}  // namespace cotan::detail
