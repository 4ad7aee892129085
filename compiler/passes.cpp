// The order of the passes, and their names.
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/plan.hpp>
#include <cotan/compiler/rewriter.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/scan/node.hpp>

namespace cotan {
namespace {

void put_last(std::vector<std::string>& names, const std::string& name) {
  std::erase(names, name);
  names.push_back(name);
}

Vars apply_all_rules(const Vars& roots, const RewriteOptions& options, const Device& device) {
  using detail::RulePhase;
  auto alone = detail::lock(roots[0].graph());
  Vars current = detail::apply_rules(RulePhase::simplify, roots, options, device);
  alone.unlock();  // the rest works on a copy
  for (const RulePhase phase : {RulePhase::lower, RulePhase::fold})
    current = detail::apply_rules(phase, current, options, device);
  return current;
}

}  // namespace

std::vector<std::string> detail::built_in_passes() {
  std::vector<std::string> names{"merge"};
  for (const BuiltInRule& built_in : built_in_rules()) put_last(names, built_in.rule.name);
  for (const char* pass : {"pointwise", "pack", "fuse", "epilogue", "absorb", "recompute", "tile"})
    put_last(names, pass);
  return names;
}

std::vector<std::string> detail::pass_names(const RewriteOptions& options) {
  std::vector<std::string> names = built_in_passes();
  for (const Rewrite& rule : options.rules) put_last(names, rule.name);
  return names;
}

void detail::validate(const RewriteOptions& options) {
  for (const std::string& skipped : options.skip) {
    const std::vector<std::string> names = pass_names(options);
    if (std::ranges::count(names, skipped) > 0) continue;
    std::string list;
    for (const std::string& name : names) list += message(list.empty() ? "'" : ", '", name, "'");
    fail("cannot skip '", skipped, "': no pass or rule of this program has that name. There are ", list);
  }
}

const Rewrite lower_everything{"lower everything", [](const Match& match) { return match.op->lower(match.inputs); }};

Vars rewrite(const Operands& roots, const RewriteOptions& options, const Device& device) {
  detail::validate(options);
  return apply_all_rules(roots, options, device);
}

detail::Plan detail::plan_program(const Computation& computation, const CompileOptions& options) {
  const Vars roots = computation.roots();
  if (!computation.is_body) validate(options.rewrites);
  const auto unroll = [](const Match& match) {
    return is_scan(match.op) ? match.op->lower(match.inputs) : std::nullopt;
  };
  RewriteOptions rewrites = options.rewrites;
  if (options.debug.guard_nan) rewrites.rules.push_back({"unroll", unroll});  // it must see the result of each op
  Computation current = computation.with_roots(apply_all_rules(roots, rewrites, options.device));
  current = choose_convolutions(current, options);
  current = tile(current, options);
  current = plan_scans(current, options);
  current = pack_weights(current, options);
  current = recompute(current, options);
  current = fuse(current, options);
  return make_plan(current, options);
}

}  // namespace cotan
