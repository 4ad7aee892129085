// How a kind of optimizer updates the parameters.
#pragma once

#include <cotan/ops/math/optimizer.hpp>
#include <cotan/train/optimizer.hpp>

namespace cotan {

struct Optimizer::Rule {
  /// Its state, which starts as zeros: "step" is an i64 scalar, and the others have the parameter's type.
  std::vector<std::string> state;
  /// The kernel that updates them all, on either device.
  std::function<Kernel(Preparation& node, const std::vector<functors::UpdateOperands>& operands)> prepare;
  double weight_decay;
  /// What limits the size of a gradient: the rule either squares it, or steps in proportion to a sum of gradients with
  /// this momentum.
  bool squares = true;
  double momentum = 0;
};

}  // namespace cotan
