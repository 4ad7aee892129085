#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::detail_ {

Types FusedBatchNormGradient::setup(const Types& inputs) {
  require(inputs[0] == inputs[1], "dy must have the type of x");
  return {inputs[1], inputs[2], inputs[2]};
}

Vars FusedBatchNormGradient::lower(const Vars& in) {
  const Var& mean = in[3];
  const Var& s = in[4];
  const double m = std::max(count_per_channel(in[1], mean.shape()), 1.0);
  const ChannelSums total = sums(in[0], in[1], mean);
  const Var h_sum = total.gx * s;
  const Var a = in[2] * s;
  return {combine(in[0], a, in[1], -a * s * h_sum / m, mean, -a * total.g / m), h_sum, total.g};
}

Types FusedBatchNorm::setup(const Types& inputs) const {
  require_floating({inputs[0]});
  const Type channels{DType::f64, reduced_shape(inputs[0].shape, reduced)};
  require(inputs[1] == channels && inputs[2] == channels, "the scale and the shift must be ", channels);
  return {inputs[0], channels, channels, channels};
}

// The fused gradient covers what arrives at y. It reads the mean and the inverse standard deviation as outputs
// of this node, so a second derivative comes back here through them, and takes the lowering.
std::optional<Vars> FusedBatchNorm::bprop(const Adjoint& g) const {
  if (g.has_dy(1) || g.has_dy(2) || g.has_dy(3) || g.wants(3)) return std::nullopt;
  Vars gradients = fused_batch_norm_gradient(g.dy(), g.x(), g.x(1), g.y(1), g.y(3), cudnn);
  gradients.emplace_back();
  return gradients;
}

Vars FusedBatchNorm::lower(const Vars& in) {
  const auto [mean, variance] = moments(in[0], in[1].shape());
  const Var inverse_std = 1 / sqrt(variance + in[3]);
  return {affine(in[0], in[1] * inverse_std, mean, in[2]), mean, variance, inverse_std};
}

Vars fused_batch_norm(const Var& x, const Axes& reduced, const Var& scale, const Var& shift, const Var& epsilon,
                      CudnnEpsilon cudnn) {
  return apply_all(FusedBatchNorm{reduced, cudnn}, {x, scale, shift, epsilon});
}

Vars fused_batch_norm_gradient(const Var& dy, const Var& x, const Var& scale, const Var& mean, const Var& inverse_std,
                               CudnnEpsilon cudnn) {
  return apply_all(FusedBatchNormGradient{cudnn}, {dy, x, scale, mean, inverse_std});
}

bool is_fused_batch_norm(const OpPtr& op) {
  return op_cast<FusedBatchNorm>(op) != nullptr || op_cast<FusedBatchNormGradient>(op) != nullptr;
}

}  // namespace cotan::detail_
