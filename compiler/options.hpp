// Rewriting copies what some values need into a new graph, and offers each node on the way to a list of rules. A new
// node keeps the line and the layer path of the one that it replaces. The old graph is not changed.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan {

/// A node that is about to be added to a graph that is being rewritten.
struct Match {
  const OpPtr& op;
  const Vars& inputs;
  const Types& outputs;
  /// Whether nothing reads a value but one input of one node.
  const std::function<bool(const Var&)>& used_once;
  const Device& device;
};

/// A rule that may replace a node: it builds Vars of the same types from the node's inputs, or returns nothing.
struct Rewrite {
  const char* name;
  std::optional<Vars> (*replace)(const Match&);
};

struct RewriteOptions {
  /// The built-in rules: those that docs/architecture.md lists.
  bool built_in = true;
  /// The passes and rules to leave out: built-in ones, or those of `rules`. A name that none of them has is an error.
  std::vector<std::string> skip{};
  /// More rules, which are tried first.
  std::vector<Rewrite> rules{};
};

/// Applies the rules, also to what they build, and lowers each op that has no kernel for its inputs on the device.
/// Returns the new graph's Var for each of `roots`.
Vars rewrite(const Operands& roots, const RewriteOptions& options = {}, const Device& device = {});

/// A rule that replaces every op that has a lowering by it: what the fused kernels are tested against.
extern const Rewrite lower_everything;

}  // namespace cotan
