// The order of the passes.
#include <cotan/engine/compile/fuse.hpp>
#include <cotan/engine/compile/plan.hpp>
#include <cotan/engine/compile/rewriter.hpp>
#include <cotan/engine/detail/primitives.hpp>

namespace cotan {

const Rewrite lower_everything{"lower everything", [](const Match& match) { return match.op->lower(match.inputs); }};

Vars rewrite(const Operands& roots, const RewriteOptions& options, const Device& device) {
  using detail::RulePhase;
  auto alone = detail::lock(roots.graph());
  Vars current = detail::apply_rules(RulePhase::simplify, roots, options, device);
  alone.unlock();  // the rest works on a copy
  for (const RulePhase phase : {RulePhase::lower, RulePhase::fold})
    current = detail::apply_rules(phase, current, options, device);
  return current;
}

detail::Plan detail::plan_program(const Demands& demands, const CompileOptions& options) {
  const auto unroll = [](const Match& match) {
    return is_scan(match.op) ? match.op->lower(match.inputs) : std::nullopt;
  };
  RewriteOptions rewrites = options.rewrites;
  if (options.debug.guard_nan) rewrites.rules.push_back({"unroll", unroll});  // it must see the result of each op
  Demands current = demands.with_roots(rewrite(demands.roots(), rewrites, options.device));
  current = choose_convolutions(current, options);
  current = tile(current, options);
  current = plan_scans(current, options);
  current = pack_weights(current, options);
  current = recompute(current, options);
  current = fuse(current, options);
  return make_plan(current, options);
}

}  // namespace cotan
