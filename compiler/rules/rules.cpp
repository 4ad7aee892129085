#include <cotan/compiler/rules/rules.hpp>

namespace cotan {

std::vector<detail_::BuiltInRule> detail_::built_in_rules(const Target& target) {
  std::vector<BuiltInRule> rules{
      {RulePhase::simplify, {"broadcast", read_through_broadcast}},
      {RulePhase::simplify, {"transposed product", read_transposed}},
      {RulePhase::lower, {"layout", defer_transposes}},
      {RulePhase::lower, {"pool before relu", pool_before_relu}},
      {RulePhase::fold, {"pool before bias", pool_before_bias}},
      {RulePhase::fold, {"fold batch norm", fold_batch_norm}},
      {RulePhase::fold, {"merge sweeps", merge_sweeps}},
  };
  if (!target.epilogues) rules.push_back({RulePhase::fold, {"absorb", spell_out_affine}});
  return rules;
}

const Rewrite lower_everything{"lower everything", [](const Match& match) { return match.op->lower(match.inputs); }};

}  // namespace cotan
