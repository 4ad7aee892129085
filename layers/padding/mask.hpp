// Masking is a transform. A function that takes no lengths is traced on the padded batch, and the steps are followed
// through its nodes. Lengths follow strides and windows. An op that would let padding reach a real step is built again
// with a mask, and one that no mask mends is refused by name.
#pragma once

#include <cotan/engine/function.hpp>
#include <cotan/layers/padding/twin.hpp>

namespace cotan::detail_ {

/// Calls a function so that each sample's outputs, and the state that it updates, are what they would be without the
/// padding of its inputs. `padding_in` tells that, and afterwards the padding of the outputs.
///
/// The means of a loss may be parts of larger ones. They then divide by what the graph's `divisor` makes of a count.
Vars call_masked(const Function& function, const Vars& inputs, bool is_loss = false);

/// Whether `call_masked` would change the function or refuse it, if its inputs had this padding.
bool needs_masks(const Function& function, Vars inputs, const std::vector<Padding>& paddings);

/// A single step is masked with other ops than several are. An exporter expects the same ops at all sizes, but passes
/// over a size that the model refuses.
void refuse_export_of_one_step(const Graph& graph);

// What follows serves `call_masked`.

/// The nodes that one call has made.
struct PaddedTrace {
  Id first_value;
  Vars inputs;
  std::vector<Padding> paddings;
  /// Its outputs, and then the state after it.
  Vars roots;
  Twins twins{};
  /// For a loss. Its trace has a DeferredDivisor where it asked for this.
  std::function<Var(const Var&)> divisor{};
  /// Whether it has no twins since other counts of steps give other ops, as they do in a C++ loop over the steps.
  bool varies = false;
  /// Whether to clear padding that an op may have made infinite.
  bool clears_spoilt = true;
};

struct DeferredDivisor {
  static std::string name() { return "divisor"; }
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& inputs) { return inputs; }
};

struct MaskedTrace {
  Vars roots{};
  std::vector<Padding> paddings{};
  /// The axes' rules say nothing of a size of 1. If the steps shrink to that, this is the node that gets them, and
  /// there are no roots.
  const Node* too_short = nullptr;
};

MaskedTrace mask_trace(PaddedTrace trace);

[[noreturn]] void refuse_padding(const Graph& graph, const Node& node, std::string_view reason);

}  // namespace cotan::detail_
