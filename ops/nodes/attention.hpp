// Attention as one op in each direction, which never holds all its weights.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/attention.hpp>
#include <cotan/ops/math/random.hpp>

namespace cotan::detail_ {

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

/// Inputs: keys or values [samples, keys, heads * features], and a boolean mask with four axes. It gives zeros for
/// those that the mask hides from every query, since a weight of zero would not stop a NaN among them.
struct SeenKeys {
  static std::string name() { return "attention's mask"; }
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Vars lower(const Vars& inputs);
  static AxisRules axes(const Types& in, const Types& out);
  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  bool operator==(const SeenKeys&) const = default;
};

/// `attention`, which is spared that pass if what the mask hides is known to be finite.
Var attend(const Var& query, const Var& key, const Var& value, const AttentionOptions& options, bool hides_only_finite);

}  // namespace cotan::detail_
