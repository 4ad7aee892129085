#include <cotan/ops/cpu/elementwise.hpp>
#include <cotan/ops/cpu/plain.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail {
namespace {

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

}  // namespace

Types Map::setup(const Types& inputs) const {
  const DType dtype = require_same_dtype(inputs);
  if (dtype != DType::i64 || integer_tile == nullptr) require_floating(inputs);
  return {{dtype, broadcast_shapes(inputs)}};
}

Kernel Map::prepare(Preparation& node) const {
  node.in_place = static_cast<int>(node.inputs.size());
  const DType dtype = node.outputs[0].dtype;
  if (dtype == DType::i64) return cpu::broadcasting_kernel(node, integer_tile);
  return cpu::broadcasting_kernel(
      node, on_float(dtype, [&]<class T>(T) { return cpu::map_tile_for<T>(node.device, functor); }));
}

std::vector<Rewrite> Map::rewrites() { return {{"broadcast", read_through_broadcast}}; }

}  // namespace cotan::detail
