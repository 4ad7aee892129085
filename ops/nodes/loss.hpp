// What the losses share with the trainer's metrics and with exporters.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/logic.hpp>

namespace cotan::detail_ {

struct OneHot {
  Index classes;

  static std::string name() { return "one_hot"; }
  Types setup(const Types& inputs) const;
  static AxisRules axes(const Types& in, const Types& out) { return leading_axes(in[0].rank(), in, out); }
  Vars batched(const Stacks& s) const { return {apply(*this, s.x())}; }
  bool operator==(const OneHot&) const = default;
};

/// Gives each sample's loss and, since that is nearly free, the gradient of the loss in the logits.
struct SoftmaxLoss {
  static std::string name() { return "softmax_cross_entropy"; }

  static Types setup(const Types& inputs);
  static std::optional<Vars> bprop(const Adjoint& g);
  static Vars lower(const Vars& inputs);
  static AxisRules axes(const Types& in, const Types& out) { return leading_axes(in[1].rank(), in, out); }
  Vars batched(const Stacks& s) const { return apply_all(*this, s.inputs()); }
  bool operator==(const SoftmaxLoss&) const = default;
};

/// True at the labels that a loss ignores. It is an op so that a trainer can find it, and have its accuracy do the
/// same.
struct IsIgnored {
  Index label;

  static std::string name() { return "is_ignored"; }
  static Types setup(const Types& inputs) { return {{DType::boolean, inputs[0].shape}}; }
  Vars lower(const Vars& inputs) const { return {equal(inputs[0], label)}; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  bool operator==(const IsIgnored&) const = default;
};

/// total / weight, or 0 without any weight. In a batch that is part of a larger mean, it divides by its share of that
/// mean's weight.
Var weighted_mean(const Var& total, Var weight);
/// What that divides by in a graph without a `divisor`.
Var shard_divisor(const Var& weight);

}  // namespace cotan::detail_
