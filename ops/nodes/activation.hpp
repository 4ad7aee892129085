// The op behind softmax and log_softmax.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

struct SoftmaxOp {
  Index axis;
  bool logarithm;

  std::string name() const { return logarithm ? "log_softmax" : "softmax"; }
  static Types setup(const Types& inputs) { return inputs; }
  Vars bprop(const Adjoint& g) const;
  Vars lower(const Vars& inputs) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Vars batched(const Stacks& s) const { return {apply(SoftmaxOp{axis + 1, logarithm}, s.x())}; }
  SoftmaxOp permuted(const Axes& order) const;
  bool operator==(const SoftmaxOp&) const = default;
};

}  // namespace cotan::detail_
