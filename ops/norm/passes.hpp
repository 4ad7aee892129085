// The four passes as differentiable ops. Every kind of normalization is these and some per-channel algebra, so
// autodiff gives each its true gradient. Per-channel operands are f64, with x's rank and size 1 on the reduced axes.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/engine/primitives.hpp>

namespace cotan::detail_ {

struct ChannelMoments {
  Var mean;
  Var variance;  // biased
};

/// Channels without elements get 0 for both.
ChannelMoments moments(const Var& x, const Shape& channels);

/// How many of each channel's elements a mask leaves, in f64. It broadcasts to the channels.
Var count_masked(const Var& x, const Var& mask, const Shape& channels);

/// The moments of those `count` elements. The others may hold NaN.
ChannelMoments masked_moments(const Var& x, const Var& mask, const Shape& channels, const Var& count);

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

struct MomentsPass {
  Shape channels;

  static std::string name() { return "moments pass"; }

  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const;
  Vars lower(const Vars& inputs) const;
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out, AxisRule::moments); }
  static MomentsPass resized(const Types& out) { return {out[0].shape}; }
  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  MomentsPass permuted(const Axes& order) const { return {permute(channels, order)}; }
  bool operator==(const MomentsPass&) const = default;
};

/// How many elements each of the means that it is given is of. It is an op so that masking can find it.
struct ElementCount {
  double count;

  static std::string name() { return "count"; }

  static Types setup(const Types& inputs) { return inputs; }
  static Vars bprop(const Adjoint&) { return {Var()}; }
  Vars lower(const Vars& in) const { return {full_like(in[0], count)}; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  bool operator==(const ElementCount&) const = default;
};

/// Inputs: g, x, centre. Its higher derivatives come from its lowering.
struct SumsPass {
  static std::string name() { return "sums pass"; }

  static Types setup(const Types& inputs);
  static Vars lower(const Vars& in);
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out, AxisRule::add); }
  SumsPass permuted(const Axes&) const { return *this; }
  bool operator==(const SumsPass&) const = default;
};

/// Inputs: g, x, g_scale, scale, centre, shift. Its higher derivatives come from its lowering.
struct CombinePass {
  static std::string name() { return "combine pass"; }

  static Types setup(const Types& inputs);
  static Vars lower(const Vars& in);
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  CombinePass permuted(const Axes&) const { return *this; }
  bool operator==(const CombinePass&) const = default;
};

/// The op behind `affine`. With only x and a scale as inputs, it multiplies.
struct Affine {
  static std::string name() { return "affine pass"; }
  static Types setup(const Types& inputs);
  static Vars bprop(const Adjoint& g);
  static Vars lower(const Vars& inputs);
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  Affine permuted(const Axes&) const { return *this; }
  bool operator==(const Affine&) const = default;
};

}  // namespace cotan::detail_
