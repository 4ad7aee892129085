#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::detail_ {
namespace {

Var wide(const Var& x) { return cast(x, DType::f64); }

/// Checks that the first `data` inputs are alike, and that the others are per-channel values for them.
void check_operands(const Types& inputs, Index data) {
  require_floating({inputs[0]});
  const Type channels{DType::f64, inputs.back().shape};
  require(channels.rank() == inputs[0].rank() && broadcasts_to(channels.shape, inputs[0].shape),
          "the channels do not fit the data");
  for (Index i = 0; i < std::ssize(inputs); ++i)
    require(inputs[i] == (i < data ? inputs[0] : channels), "input ", i, " does not fit the others");
}

Var scaled(const Var& x, const Var& scale) { return apply(Affine{}, x, scale); }

}  // namespace

Types CombinePass::setup(const Types& inputs) {
  check_operands(inputs, 2);
  return {inputs[0]};
}

Vars CombinePass::lower(const Vars& in) {
  return {cast(in[2] * wide(in[0]) + (in[3] * (wide(in[1]) - in[4]) + in[5]), in[0].dtype())};
}

Types SumsPass::setup(const Types& inputs) {
  check_operands(inputs, 2);
  return {inputs[2], inputs[2]};
}

Vars SumsPass::lower(const Vars& in) {
  return {sum_to(wide(in[0]), in[2].shape()), sum_to(wide(in[0]) * (wide(in[1]) - in[2]), in[2].shape())};
}

Types MomentsPass::setup(const Types& inputs) const {
  const Type result{DType::f64, channels};
  check_operands({inputs[0], result}, 1);
  return {result, result};
}

// dx = (2 (x - mean) dvariance + dmean) / m
Vars MomentsPass::bprop(const Adjoint& g) const {
  const double m = std::max(count_per_channel(g.x(), channels), 1.0);
  return {affine(g.x(), g.dy(1) * (2 / m), g.y(0), g.dy(0) * (1 / m))};
}

Vars MomentsPass::lower(const Vars& inputs) const {
  const Var x = wide(inputs[0]);
  const double m = std::max(count_per_channel(x, channels), 1.0);
  const Var mean = sum_to(x, channels) / m;
  return {mean, sum_to(square(x - mean), channels) / m};
}

Types Affine::setup(const Types& inputs) {
  check_operands(inputs, 1);
  return {inputs[0]};
}

Vars Affine::bprop(const Adjoint& g) {
  const Var& scale = g.x(1);
  if (g.inputs().size() == 2) return {scaled(g.dy(), scale), sums(g.dy(), g.x(), full_like(scale, 0)).gx};
  const ChannelSums total = sums(g.dy(), g.x(), g.x(2));
  return {scaled(g.dy(), scale), total.gx, -scale * total.g, total.g};
}

Vars Affine::lower(const Vars& in) {
  return {cast(in.size() == 2 ? in[1] * wide(in[0]) : in[1] * (wide(in[0]) - in[2]) + in[3], in[0].dtype())};
}

ChannelMoments moments(const Var& x, const Shape& channels) {
  const Vars both = apply_all(MomentsPass{channels}, x);
  return {both[0], both[1]};
}

Var count_masked(const Var& x, const Var& mask, const Shape& channels) {
  Shape kept = mask.shape();
  Index repeats = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (channels[axis] == 1 && std::exchange(kept[axis], 1) == 1) repeats *= x.size(axis);
  }
  return sum_to(wide(mask), kept) * static_cast<double>(repeats);
}

// The moments pass knows no mask. Padding is replaced by a centre near the true mean, where it adds nothing to any sum
// of deviations, and the sums are then divided by the count of valid elements alone. The result does not depend on
// the centre, so no gradient needs to pass through it.
ChannelMoments masked_moments(const Var& x, const Var& mask, const Shape& channels, const Var& count) {
  const Var stretch = count_per_channel(x, channels) / maximum(count, 1);
  const Var centre = stop_gradient(cast(moments(where(mask, x, 0), channels).mean * stretch, x.dtype()));
  const auto [mean, variance] = moments(where(mask, x, centre), channels);
  const Var offset = mean - wide(centre);
  return {wide(centre) + offset * stretch, (variance + square(offset)) * stretch - square(offset * stretch)};
}

Var affine(const Var& x, const Var& scale, const Var& centre, const Var& shift) {
  return apply(Affine{}, x, scale, centre, shift);
}

ChannelSums sums(const Var& g, const Var& x, const Var& centre) {
  const Vars both = apply_all(SumsPass{}, {g, x, centre});
  return {both[0], both[1]};
}

Var combine(const Var& g, const Var& g_scale, const Var& x, const Var& scale, const Var& centre, const Var& shift) {
  return apply(CombinePass{}, g, x, g_scale, scale, centre, shift);
}

bool is_moments(const OpPtr& op) { return op_cast<MomentsPass>(op) != nullptr; }
bool is_combine(const OpPtr& op) { return op_cast<CombinePass>(op) != nullptr; }

bool is_pass(const OpPtr& op) {
  return is_moments(op) || op_cast<Affine>(op) != nullptr || op_cast<SumsPass>(op) != nullptr || is_combine(op);
}

double count_per_channel(const Var& x, const Shape& channels) {
  const Index count = x.size() / std::max<Index>(element_count(channels), 1);
  return static_cast<double>(count);
}

}  // namespace cotan::detail_
