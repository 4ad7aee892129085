#include <cotan/compiler/rules/layout.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>

namespace cotan::detail {
namespace {

/// A transpose that merges with the one that made x, and vanishes if they cancel.
Var reorder(const Var& x, Transpose transpose) {
  Var source = x;
  if (const auto* earlier = made_by<Transpose>(x)) {
    transpose.order = permute(earlier->order, transpose.order);
    source = x.input(0);
  }
  return transpose.order == all_axes(x.rank()) ? source : apply(transpose, source);
}

}  // namespace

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

Vars apply_in_order(const OpPtr& op, Vars inputs, const Axes& order) {
  for (Var& input : inputs) {
    if (input.rank() > 0) input = reorder(reshape(input, padded_to_rank(input.shape(), order.size())), {order});
  }
  Vars outputs = inputs[0].graph().add(op, inputs);
  for (Var& output : outputs) output = reorder(output, {inverse_order(order), /*deferred=*/true});
  return outputs;
}

}  // namespace cotan::detail
