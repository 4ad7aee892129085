#include <cotan/compiler/rules/rules.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail_ {

/// An elementwise op broadcasts by itself, so it can read what a broadcast would have copied.
std::optional<Vars> read_through_broadcast(const Match& match) {
  if (op_cast<Map>(match.op) == nullptr) return std::nullopt;
  const auto is_broadcast = [](const Var& var) { return made_by<Broadcast>(var) != nullptr; };
  if (std::ranges::none_of(match.inputs, is_broadcast)) return std::nullopt;
  Vars inputs = match.inputs;
  for (Var& input : inputs) {
    while (is_broadcast(input)) input = input.input(0);
  }
  return Vars{broadcast_to(inputs[0].graph().add(match.op, inputs)[0], match.outputs[0].shape)};
}

}  // namespace cotan::detail_
