// The passes of the norms. Their own lowerings are oracles, and so compute all in f64. These round as the CPU's do.
#include <cotan/io/c/lowering.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::c {
namespace {

using detail_::Access;
using detail_::Loop;

Var to_wide(const Var& x) { return cast(x, DType::f64); }
Var to_narrow(const Var& x) { return cast(x, DType::f32); }

/// Rounding moves a centre, by much more than the data's spread if they are far from zero. The shift makes up for it.
Var rounded_affine(const Var& x, const Var& scale, const Var& centre, const Var& shift) {
  const Var near = to_narrow(centre);
  const Var corrected = to_narrow(shift + scale * (to_wide(near) - centre));
  return to_narrow(scale) * (x - near) + corrected;
}

/// g has a centre too, where it and the shift cancel.
Var rounded_combination(const Vars& in) {
  const Var& g_scale = in[2];
  const Var is_far = abs(in[5]) >= abs(g_scale) * (std::numeric_limits<float>::max() / 2);
  const Var g_centre = to_narrow(where(is_far, 0, -in[5]) / where(is_far, 1, g_scale));
  const Var rest = rounded_affine(in[1], in[3], in[4], in[5] + g_scale * to_wide(g_centre));
  return to_narrow(g_scale) * (in[0] - g_centre) + rest;
}

/// The mean has a loop of its own, or the data would be stored in f64 for the variance.
Vars moments_of(const Var& x, const Shape& channels) {
  const double count = detail_::count_per_channel(x, channels);
  const Loop total =
      Loop::copy(x.dtype(), Access::dense(x.size()), Access::broadcast(channels, x.shape()), Loop::Combine::sum);
  const Var mean = walk(detail_::MomentsPass::name(), {DType::f64, channels}, total, x) / count;
  return {mean, sum_to(square(to_wide(x) - mean), channels) / count};
}

}  // namespace

std::optional<Vars> lowered_pass(const Match& match) {
  const Vars& in = match.inputs;
  if (in[0].dtype() != DType::f32 || in[0].size() == 0) return std::nullopt;
  if (const auto* moments = op_cast<detail_::MomentsPass>(match.op)) return moments_of(in[0], moments->channels);
  if (detail_::is_combine(match.op)) return Vars{rounded_combination(in)};
  if (op_cast<detail_::Affine>(match.op) == nullptr) return std::nullopt;
  return Vars{in.size() == 2 ? to_narrow(in[1]) * in[0] : rounded_affine(in[0], in[1], in[2], in[3])};
}

}  // namespace cotan::c
