// A loop in a graph. Its body is traced once, so neither the graph nor the time to compile it grows with the length.
//
//   // h = tanh(x w + h u), for each x along axis 1
//   const Scanned result = scan([&](const Vars& carried, const Vars& slices) -> Scanned {
//     const Var h = tanh(from_input(slices[0]) + from_state(carried[0]));
//     return {.carried = {h}, .outputs = {h}};
//   }, {first_h}, {x}, {.axis = 1});
//
// The body may use any Var from outside, call layers, and hold loops of its own. State that it updates, such as a
// dropout's counter, is carried too: each step sees what the step before left. Its own Vars are of no use outside.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// From a body: what the next step starts with, and this step's outputs. From `scan`: what the last step left, and the
/// outputs of all steps.
struct Scanned {
  Vars carried;
  Vars outputs{};
};

using ScanBody = std::function<Scanned(const Vars& carried, const Vars& slices)>;

struct ScanOptions {
  /// The axis along which the inputs are sliced and the outputs are stacked. A slice lacks it.
  Index axis = 0;
  /// From the last slice to the first. Each output still lands at its slice's position.
  bool reverse = false;
  /// The count of steps. It is needed only where there are no inputs.
  std::optional<Index> length{};
  /// The backward pass runs the body again, instead of keeping its values. That takes one more forward pass, and memory
  /// for about twice the square root of the length in steps.
  bool recompute = false;
};

/// Each carried value must keep its type from step to step. The result has derivatives of any order.
Scanned scan(const ScanBody& body, const Vars& carried, const Vars& inputs, const ScanOptions& options = {},
             Line line = Line::current());

}  // namespace cotan
