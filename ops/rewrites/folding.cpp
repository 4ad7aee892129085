#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/rewrites/folding.hpp>

namespace cotan::detail {
namespace {

/// The axis of the weights that counts the output channels, if `y` is a product or a convolution with those last.
std::optional<int> output_axis(const Var& y) {
  if (const auto* product = made_by<MatMul>(y); product != nullptr && y.rank() == 2)
    return product->transpose_b ? 0 : 1;
  const auto* convolution = made_by<Convolution>(y);
  if (convolution == nullptr || convolution->unknown != detail::Unknown::y) return std::nullopt;
  return convolution->options.layout == Layout::channels_last ? std::optional(0) : std::nullopt;
}

// scale * (w x + bias - centre) + shift = (scale * w) x + (scale * (bias - centre) + shift)
std::optional<Vars> fold(const Match& match) {
  if (op_cast<Affine>(match.op) == nullptr || match.inputs.size() != 4) return std::nullopt;
  const Var& x = match.inputs[0];
  const Var& scale = match.inputs[1];
  const bool has_bias = is_map<functors::Add>(x.node().op);
  const Var product = has_bias ? x.input(0) : x;
  const std::optional<int> axis = output_axis(product);
  if (!axis || !match.used_once(x) || !match.used_once(product) || product.shape() != x.shape() || is_half(x.dtype()))
    return std::nullopt;

  const Var weight = product.input(1);
  const Var bias = has_bias ? x.input(1) : full_like(scale, 0);
  const bool per_output =
      scale.shape() == padded_to_rank({x.size(-1)}, x.rank()) && broadcasts_to(bias.shape(), scale.shape());
  if (!per_output || !independent_of_inputs({weight, bias, scale, match.inputs[2], match.inputs[3]}))
    return std::nullopt;

  Shape along_outputs = Shape::filled(weight.rank(), 1);
  along_outputs[*axis] = scale.size();
  const Var folded_weight = cast(cast(weight, DType::f64) * reshape(scale, along_outputs), x.dtype());
  const Var folded_bias = cast(scale * (cast(bias, DType::f64) - match.inputs[2]) + match.inputs[3], x.dtype());
  return Vars{x.graph().add(product.node().op, {product.input(0), folded_weight})[0] + folded_bias};
}

}  // namespace

bool independent_of_inputs(Vars pending) {
  for (int budget = 200; !pending.empty(); --budget) {
    const Var var = pending.back();
    pending.pop_back();
    const Node& node = var.node();
    if (budget == 0 || (node.inputs.empty() && made_by<Read>(var) == nullptr && made_by<Constant>(var) == nullptr))
      return false;
    for (const Id input : node.inputs) pending.push_back(var.graph().var(input));
  }
  return true;
}

const Rewrite fold_into_weights{"fold batch norm", fold};

}  // namespace cotan::detail
