// The four passes as differentiable ops. Every kind of normalization is these and some per-channel algebra, so
// autodiff gives each its true gradient. Per-channel operands are f64, with x's rank and size 1 on the reduced axes.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::detail {

struct ChannelMoments {
  Var mean;
  Var variance;  // biased
};

/// Channels without elements get 0 for both.
ChannelMoments moments(const Var& x, const Shape& channels);

/// scale * (x - centre) + shift
Var affine(const Var& x, const Var& scale, const Var& centre, const Var& shift);

struct ChannelSums {
  Var g;   // the sum of g
  Var gx;  // the sum of g * (x - centre)
};

ChannelSums sums(const Var& g, const Var& x, const Var& centre);

/// g_scale * g + scale * (x - centre) + shift
Var combine(const Var& g, const Var& g_scale, const Var& x, const Var& scale, const Var& centre, const Var& shift);

/// How many elements of x each channel has.
double count_per_channel(const Var& x, const Shape& channels);

bool is_pass(const OpPtr& op);
bool is_moments(const OpPtr& op);
bool is_combine(const OpPtr& op);

/// The op behind `affine`. With only x and a scale as inputs, it multiplies.
struct Affine {
  static std::string name() { return "affine pass"; }
  static Types setup(const Types& inputs);
  static Kernel prepare(Preparation& node);
  static Kernel prepare_cuda(Preparation& node) { return cuda::prepare_affine(node); }
  static bool has_cuda_kernel(const Types&) { return true; }
  static Vars bprop(const Adjoint& g);
  static Vars lower(const Vars& inputs);
  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  Affine permuted(const Axes&) const { return *this; }
  bool operator==(const Affine&) const = default;
};

}  // namespace cotan::detail
