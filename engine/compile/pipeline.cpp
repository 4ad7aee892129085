// The order of the passes.
#include <cotan/engine/compile/rewriter.hpp>

namespace cotan {

const Rewrite lower_everything{"lower everything", [](const Match& match) { return match.op->lower(match.inputs); }};

Vars rewrite(const Operands& roots, const RewriteOptions& options, const Device& device) {
  using detail::RulePhase;
  Vars current = roots;
  for (const RulePhase phase : {RulePhase::simplify, RulePhase::lower, RulePhase::fold})
    current = detail::apply_rules(phase, current, options, device);
  return current;
}

}  // namespace cotan
