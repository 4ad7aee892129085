// Plain batch norm as one op in each direction. Each runs two of the four passes with the per-channel algebra between
// them, and lowers to the same passes as graph nodes. Per-channel values are f64, with the reduced axes kept as 1.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/shapes.hpp>

namespace cotan::detail_ {

/// A GPU runs the lowering, or else with this cuDNN, which takes epsilon as a number.
using CudnnEpsilon = std::optional<double>;

/// Returns y, the mean, the biased variance and the inverse standard deviation, all differentiable. Its `setup`
/// infers the shape of the last three, and of `scale` and `shift`, from x and the reduced axes.
Vars fused_batch_norm(const Var& x, const Axes& reduced, const Var& scale, const Var& shift, const Var& epsilon,
                      CudnnEpsilon cudnn = {});

/// Returns the gradients of x, the scale and the shift.
Vars fused_batch_norm_gradient(const Var& dy, const Var& x, const Var& scale, const Var& mean, const Var& inverse_std,
                               CudnnEpsilon cudnn = {});

/// Inputs: x, scale, shift, epsilon.
struct FusedBatchNorm {
  Axes reduced;
  CudnnEpsilon cudnn;

  static std::string name() { return "batch_norm"; }

  Types setup(const Types& inputs) const;
  std::optional<Vars> bprop(const Adjoint& g) const;
  static Vars lower(const Vars& in);
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  FusedBatchNorm permuted(const Axes& order) const { return {permute(inverse_order(order), reduced), cudnn}; }
  bool operator==(const FusedBatchNorm&) const = default;
};

/// Inputs: g, x, scale, mean, inverse_std = s. With G and H the sums of g and of g (x - mean) s over m elements:
/// dx = A g + B (x - mean) + C, where A = scale s, B = -A s H / m and C = -A G / m.
struct FusedBatchNormGradient {
  CudnnEpsilon cudnn;

  static std::string name() { return "batch_norm gradient"; }

  static Types setup(const Types& inputs);
  static Vars lower(const Vars& in);
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  FusedBatchNormGradient permuted(const Axes&) const { return *this; }
  bool operator==(const FusedBatchNormGradient&) const = default;
};

bool is_fused_batch_norm(const OpPtr& op);

}  // namespace cotan::detail_
