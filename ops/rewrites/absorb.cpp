// A ReLU or a residual sum after any kind of normalization rides along in its passes, which saves trips to memory.
// Rewriting comes after differentiation, so these ops need no gradients.
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/rewrites/rules.hpp>

namespace cotan::cuda {
namespace {

using detail::is_map;

struct AffineAndMore {
  bool relu;

  std::string name() const { return relu ? "affine pass with relu" : "affine pass with residual"; }
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static bool has_cuda_kernel(const Types&) { return true; }
  Kernel prepare_cuda(Preparation& node) const { return prepare_affine(node, relu); }
  bool operator==(const AffineAndMore&) const = default;
};

/// The sums or the combine pass, with the ReLU's output as its last input.
struct GatedPass {
  OpPtr pass;

  std::string name() const { return "gated " + pass->name(); }
  Types setup(const Types& inputs) const { return pass->setup({inputs.begin(), inputs.end() - 1}); }
  static bool has_cuda_kernel(const Types&) { return true; }
  Kernel prepare_cuda(Preparation& node) const { return pass->prepare(node); }
};

Vars operands_of(const Var& var) { return var.graph().inputs_of(var.node()); }

bool is_whole_affine(const Var& var) {
  return made_by<detail::Affine>(var) != nullptr && var.node().inputs.size() == 4;
}

std::optional<Vars> absorb_residual(const Match& match) {
  for (const int side : {0, 1}) {
    const Var& normalized = match.inputs[side];
    const Var& residual = match.inputs[1 - side];
    if (!is_whole_affine(normalized) || !match.used_once(normalized) || residual.type() != normalized.type()) continue;
    Vars inputs = operands_of(normalized);
    inputs.push_back(residual);
    return apply_all(AffineAndMore{false}, inputs);
  }
  return std::nullopt;
}

std::optional<Vars> absorb_relu(const Match& match) {
  const Var& x = match.inputs[0];
  if (!match.used_once(x) || (!is_whole_affine(x) && made_by<AffineAndMore>(x) == nullptr)) return std::nullopt;
  return apply_all(AffineAndMore{true}, operands_of(x));
}

/// With a residual, the other branch needs the gated gradient anyway, and reading that is cheaper.
std::optional<Vars> absorb_gate(const Match& match) {
  const Var& g = match.inputs[0];
  if (!is_map<functors::Gate>(g.node().op) || g.input(0).type() != g.input(1).type()) return std::nullopt;
  const Var y = g.input(1);
  if (made_by<AffineAndMore>(y) == nullptr || y.node().inputs.size() != 4) return std::nullopt;
  Vars inputs = match.inputs;
  inputs[0] = g.input(0);
  inputs.push_back(y);
  return apply_all(GatedPass{match.op}, inputs);
}

}  // namespace

}  // namespace cotan::cuda

std::optional<cotan::Vars> cotan::detail::absorb_into_passes(const Match& match) {
  using namespace cuda;
  if (!match.device.cuda) return std::nullopt;
  if (is_map<functors::Add>(match.op)) return absorb_residual(match);
  if (is_map<functors::Relu>(match.op)) return absorb_relu(match);
  return detail::is_sums(match.op) || detail::is_combine(match.op) ? absorb_gate(match) : std::nullopt;
}
