#include <cotan/compiler/rules/rules.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/pooling.hpp>

namespace cotan::detail_ {
namespace {

const Pooling* as_max_pool(const OpPtr& op) {
  const auto* pooling = op_cast<Pooling>(op);
  return pooling != nullptr && pooling->is_max && pooling->options.layout == Layout::channels_last ? pooling : nullptr;
}

}  // namespace

/// A bias keeps the order of a window, so it can be added to the pooled image, which is smaller.
std::optional<Vars> pool_before_bias(const Match& match) {
  if (as_max_pool(match.op) == nullptr || match.inputs.size() != 1) return std::nullopt;
  const Var& sum = match.inputs[0];
  if (!is_map<functors::Add>(sum.node().op) || !match.used_once(sum) || sum.input(0).shape() != sum.shape() ||
      !broadcasts_to(sum.input(1).shape(), padded_to_rank({sum.size(-1)}, sum.rank())))
    return std::nullopt;
  return Vars{sum.graph().add(match.op, {sum.input(0)})[0] + sum.input(1)};
}

/// So does ReLU, and its gradient moves with it.
std::optional<Vars> pool_before_relu(const Match& match) {
  const Vars& in = match.inputs;
  if (in.empty() || !is_map<functors::Relu>(in.back().node().op)) return std::nullopt;
  const Var x = in.back().input(0);
  if (as_max_pool(match.op) != nullptr && in.size() == 1) return Vars{relu(x.graph().add(match.op, {x})[0])};

  const Pooling* scatter = is_map<functors::Gate>(match.op) ? as_max_pool(in[0].node().op) : nullptr;
  if (scatter == nullptr || !scatter->scatter_to || !in[0].input(0).is(in[1]) || !match.used_once(in[0]))
    return std::nullopt;
  const Var gated = x.graph().add(match.op, {in[0].input(1), relu(max_pool(x, scatter->kernel, scatter->options))})[0];
  return Vars{apply(*scatter, x, gated)};
}

}  // namespace cotan::detail_
