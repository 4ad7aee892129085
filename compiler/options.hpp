// Rewriting copies what some values need into a new graph, and offers each node on the way to a list of rules. A new
// node keeps the line and the layer path of the one that it replaces. The old graph is not changed.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan {

struct RewriteOptions {
  /// The built-in rules: those that docs/architecture.md lists, and those that the graph's ops bring along.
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
