// What the passes that apply rules share: one walk that copies a graph, and offers each node on the way to the rules.
// The nodes of a replacement are offered at once, so a rule crosses a chain of any length in that one walk.
#pragma once

#include <cotan/compiler/options.hpp>

namespace cotan::detail {

/// A phase applies its own rules after those of the phases before it, since it builds nodes that those have not seen.
enum class RulePhase : std::uint8_t {
  simplify,  ///< on the ops as the user wrote them
  lower,     ///< while ops without a kernel are replaced, and layouts are chosen
  fold,      ///< on kernels, where what pays depends on who else reads a value
};

struct BuiltInRule {
  RulePhase phase;
  Rewrite rule;
};

/// In the order in which they are tried. The list is in compiler/rules/.
std::vector<BuiltInRule> built_in_rules();

/// The names of cotan's passes and rules, each after those that it builds on. A new pass must be added to them.
std::vector<std::string> built_in_passes();

/// All that `skip` can name: the built-in passes, and then the caller's rules.
std::vector<std::string> pass_names(const RewriteOptions& options);

/// An error if `skip` names anything else.
void validate(const RewriteOptions& options);

bool is_enabled(const RewriteOptions& options, std::string_view rule);

Vars apply_rules(RulePhase phase, const Vars& roots, const RewriteOptions& options, const Device& device);

}  // namespace cotan::detail
