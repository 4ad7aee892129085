// The order of the passes, and their names.
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/rules/rules.hpp>

namespace cotan::detail_ {
namespace {

Computation optimized(Computation now, const Compilation& how) {
  const bool shows_each_op = how.debug.guard_nan;  // and packed weights have gaps, in which it would find stale NaN
  const bool fuses = how.runs("fuse") && !shows_each_op;

  now = now.with_roots(apply_rules(now.roots(), how));
  if (how.runs("pointwise") && how.target.prefers_products) now = multiply_pointwise(now);
  if (how.runs("pack") && !shows_each_op) now = pack_weights(now, how);
  if (how.runs("tile") && fuses && !how.debug.profile) now = tile(now, how);  // which recomputes for its own ends
  if (how.target.lower != nullptr) now = how.target.lower(now, how);
  now = plan_scans(now, how);
  if (how.runs("recompute") && fuses) now = recompute(now);
  return fuses ? fuse(now, how) : now;
}

}  // namespace

Plan plan_program(const Computation& computation, const Compilation& how) {
  validate(how.rewrites);
  return make_plan(optimized(computation, how), how);
}

Plan plan_body(const Computation& body, Vars& inputs, const Compilation& how) {
  Compilation unwatched = how;
  unwatched.debug = {};
  return make_plan(
      hoist(optimized(how.target.lower != nullptr ? with_constants_inside(body, inputs) : body, unwatched), inputs),
      unwatched);
}

std::vector<std::string> built_in_passes() {
  std::vector<std::string> names{"merge"};
  for (const BuiltInRule& built_in : built_in_rules({.epilogues = true})) names.emplace_back(built_in.rule.name);
  names.insert(names.end(), {"pointwise", "pack", "fuse", "epilogue", "absorb", "recompute", "tile"});
  return names;
}

std::vector<std::string> pass_names(const RewriteOptions& options) {
  std::vector<std::string> names = built_in_passes();
  for (const Rewrite& rule : options.rules) {
    std::erase(names, rule.name);
    names.emplace_back(rule.name);
  }
  return names;
}

void validate(const RewriteOptions& options) {
  for (const std::string& skipped : options.skip) {
    const std::vector<std::string> names = pass_names(options);
    if (std::ranges::count(names, skipped) > 0) continue;
    std::string list;
    for (const std::string& name : names) list += message(list.empty() ? "'" : ", '", name, "'");
    fail("cannot skip '", skipped, "': no pass or rule of this program has that name. There are ", list);
  }
}

}  // namespace cotan::detail_
