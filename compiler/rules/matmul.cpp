#include <cotan/compiler/rules/rules.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail_ {
namespace {

bool swaps_last_two(Axes order) {
  if (order.size() < 2) return false;
  std::swap(order[order.size() - 2], order.back());
  return order == all_axes(order.size());
}

bool swaps_last_two_axes(const Var& var) {
  const auto* transpose = made_by<Transpose>(var);
  return transpose != nullptr && swaps_last_two(transpose->order);
}

/// (a' b)' = b' a, as in the gradient of weights that were transposed.
std::optional<Vars> transposed_product(const Transpose& transpose, const Match& match) {
  const Var& c = match.inputs[0];
  const auto* product = made_by<MatMul>(c);
  if (product == nullptr || product->transpose_a == product->transpose_b || !swaps_last_two(transpose.order) ||
      !match.used_once(c))
    return std::nullopt;
  return Vars{apply(*product, c.input(1), c.input(0))};
}

}  // namespace

std::optional<Vars> read_transposed(const Match& match) {
  if (const auto* transpose = op_cast<Transpose>(match.op)) return transposed_product(*transpose, match);
  const auto* product = op_cast<MatMul>(match.op);
  if (product == nullptr) return std::nullopt;
  const Var& a = match.inputs[0];
  const Var& b = match.inputs[1];
  if (swaps_last_two_axes(a)) return Vars{apply(MatMul{!product->transpose_a, product->transpose_b}, a.input(0), b)};
  if (swaps_last_two_axes(b)) return Vars{apply(MatMul{product->transpose_a, !product->transpose_b}, a, b.input(0))};
  return std::nullopt;
}

}  // namespace cotan::detail_
