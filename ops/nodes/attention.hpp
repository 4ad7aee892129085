// Attention as one op in each direction, which never holds all its weights.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/math/random.hpp>

namespace cotan::detail {

/// Inputs: the query, the key and the value, each [samples, steps, heads * features]; a mask with four axes, if
/// `masked`; the state of the draws, if `dropout` is not 0; and for the gradient, that of the output.
struct AttentionSettings {
  Index heads;
  double scale;
  bool causal;
  Index window;
  bool masked;
  double dropout;
  Placement placement;

  /// What is dropped depends on the number of the sample.
  AxisRules axes(const Types& in, const Types& out) const { return leading_axes(dropout > 0 ? 0 : 1, in, out); }
  bool operator==(const AttentionSettings&) const = default;
};

struct FusedAttention {
  AttentionSettings settings;

  static std::string name() { return "attention"; }
  static Types setup(const Types& inputs);
  Vars lower(const Vars& inputs) const;
  std::optional<Vars> bprop(const Adjoint& g) const;
  AxisRules axes(const Types& in, const Types& out) const { return settings.axes(in, out); }
  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  bool operator==(const FusedAttention&) const = default;
};

struct FusedAttentionGradient {
  AttentionSettings settings;

  static std::string name() { return "attention gradient"; }
  static Types setup(const Types& inputs) { return {inputs.begin(), inputs.begin() + 3}; }

  Vars lower(Vars inputs) const;
  AxisRules axes(const Types& in, const Types& out) const { return settings.axes(in, out); }
  bool operator==(const FusedAttentionGradient&) const = default;
};

}  // namespace cotan::detail
