#include <cotan/compiler/rules/rules.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::detail_ {
namespace {

/// The axis of the weights that counts the output channels, if `y` is a product or a convolution with those last.
std::optional<int> output_axis(const Var& y) {
  if (const auto* product = made_by<MatMul>(y); product != nullptr && y.rank() == 2)
    return product->transpose_b ? 0 : 1;
  const auto* convolution = made_by<Convolution>(y);
  if (convolution == nullptr || convolution->unknown != detail_::Unknown::y) return std::nullopt;
  return convolution->options.layout == Layout::channels_last ? std::optional(0) : std::nullopt;
}

}  // namespace

// The folded weights are ordinary nodes that depend on parameters alone. A program computes those once, and again
// whenever a parameter has changed, so they are never stale.
// scale * (w x + bias - centre) + shift = (scale * w) x + (scale * (bias - centre) + shift)
std::optional<Vars> fold_batch_norm(const Match& match) {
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

/// Autodiff gives dx as a scaled g plus an affine function of x, perhaps after some other term. That is one sweep.
std::optional<Vars> merge_sweeps(const Match& match) {
  if (!is_map<functors::Add>(match.op) || match.inputs[0].type() != match.inputs[1].type()) return std::nullopt;
  const auto is_affine = [](const Var& var, std::size_t inputs) {
    return made_by<Affine>(var) != nullptr && var.node().inputs.size() == inputs;
  };
  const Var& of_x = match.inputs[1];
  const bool nested = is_map<functors::Add>(match.inputs[0].node().op) && match.used_once(match.inputs[0]);
  const Var of_g = nested ? match.inputs[0].input(1) : match.inputs[0];
  if (!is_affine(of_g, 2) || !is_affine(of_x, 4)) return std::nullopt;
  if (of_g.type() != of_x.type() || of_g.input(1).type() != of_x.input(1).type()) return std::nullopt;
  const Var dx = combine(of_g.input(0), of_g.input(1), of_x.input(0), of_x.input(1), of_x.input(2), of_x.input(3));
  return Vars{nested ? match.inputs[0].input(0) + dx : dx};
}

/// Without epilogues, an affine pass that only a map reads becomes maps itself, and so fuses with that one.
std::optional<Vars> spell_out_affine(const Match& match) {
  if (op_cast<Map>(match.op) == nullptr) return std::nullopt;
  Vars inputs = match.inputs;
  for (Var& input : inputs) {
    if (made_by<Affine>(input) == nullptr || !match.used_once(input)) continue;
    input = Affine::lower(input.graph().inputs_of(input.node()))[0];
    return input.graph().add(match.op, inputs);
  }
  return std::nullopt;
}

}  // namespace cotan::detail_
