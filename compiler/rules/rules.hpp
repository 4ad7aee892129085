// The built-in rules, each in the file of its family. rules.cpp puts them in order.
#pragma once

#include <cotan/compiler/target.hpp>
#include <cotan/engine/op.hpp>

namespace cotan::detail_ {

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

/// In the order in which they are tried.
std::vector<BuiltInRule> built_in_rules(const Target& target);

std::optional<Vars> read_through_broadcast(const Match& match);
std::optional<Vars> read_transposed(const Match& match);
std::optional<Vars> defer_transposes(const Match& match);
std::optional<Vars> pool_before_relu(const Match& match);
std::optional<Vars> pool_before_bias(const Match& match);
std::optional<Vars> fold_batch_norm(const Match& match);
std::optional<Vars> merge_sweeps(const Match& match);
std::optional<Vars> spell_out_affine(const Match& match);

}  // namespace cotan::detail_
