// How a kind of optimizer updates the parameters.
#pragma once

#include <cotan/ops/math/optimizer.hpp>
#include <cotan/train/custom_optimizer.hpp>

namespace cotan {

struct Optimizer::Rule {
  /// The kind and its own settings. Checkpoints compare this text, so it must stay as it is.
  std::string description;
  /// Its state, which starts as zeros: "step" is an i64 scalar, and the others have the parameter's type.
  std::vector<std::string> state;
  /// The rule in Vars. Without a kernel, its state is made when it asks for it.
  UpdateRule function;
  /// The same as a kernel that updates all parameters, on either device. A user's rule has none.
  std::function<Kernel(Preparation& node, const std::vector<functors::UpdateOperands>& operands)> prepare;
  double weight_decay;
  /// What limits the size of a gradient: the rule either squares it, or steps in proportion to a sum of gradients with
  /// this momentum.
  bool squares = true;
  double momentum = 0;
};

namespace detail {

/// Those that are not frozen, each once. It is an error if there are none, or if one is not f32 or f64.
Parameters trained_among(const Graph& graph, const Parameters& parameters);

/// An optimizer's state for `owner`. If it has no value, the graph gives it zeros, and so takes them back if it fails
/// to compile.
Var read_state(const Graph& graph, const Parameter& slot, const Type& type, const Parameter& owner);

}  // namespace detail

}  // namespace cotan
