#include <cotan/compiler/rules/rules.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail {
namespace {

bool swaps_last_two_axes(const Var& var) {
  const auto* transpose = made_by<Transpose>(var);
  if (transpose == nullptr) return false;
  Axes order = transpose->order;
  std::swap(order[var.rank() - 2], order[var.rank() - 1]);
  return order == all_axes(var.rank());
}

}  // namespace

std::optional<Vars> read_transposed(const Match& match) {
  const auto* product = op_cast<MatMul>(match.op);
  if (product == nullptr) return std::nullopt;
  const Var& a = match.inputs[0];
  const Var& b = match.inputs[1];
  if (swaps_last_two_axes(a)) return Vars{apply(MatMul{!product->transpose_a, product->transpose_b}, a.input(0), b)};
  if (swaps_last_two_axes(b)) return Vars{apply(MatMul{product->transpose_a, !product->transpose_b}, a, b.input(0))};
  return std::nullopt;
}

}  // namespace cotan::detail
