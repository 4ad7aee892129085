// Layout choice. An op that wants another axis order transposes its inputs, and restores the user's order with a
// *deferred* transpose. One rule then moves deferred transposes past every op that can work in any order, until they
// cancel against the next op that wants the same. So images stay channels-last between convolutions.
#include <cotan/compiler/rules/rules.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail_ {
std::optional<Vars> defer_transposes(const Match& match) {
  if (const auto* transpose = op_cast<Transpose>(match.op)) {
    if (made_by<Transpose>(match.inputs[0]) == nullptr) return std::nullopt;
    return Vars{reorder(match.inputs[0], *transpose)};
  }
  for (const Var& input : match.inputs) {
    const auto* transpose = made_by<Transpose>(input);
    if (transpose == nullptr || !transpose->deferred || input.rank() != match.outputs[0].rank()) continue;
    // It never pays to reorder a large operand for the sake of a small one.
    if (std::ranges::any_of(match.inputs, [&](const Var& other) { return other.size() > input.size(); })) continue;
    const Axes order = inverse_order(transpose->order);
    if (const OpPtr permuted = match.op->permuted(order)) return apply_in_order(permuted, match.inputs, order);
  }
  return std::nullopt;
}

}  // namespace cotan::detail_
