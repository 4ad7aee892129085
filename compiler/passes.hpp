// The passes that follow differentiation. Each is a file in passes/, and makes a new graph from the one before it.
#pragma once

#include <cotan/compiler/plan.hpp>

namespace cotan::detail_ {

/// Runs every pass, and plans the result.
Plan plan_program(const Computation& computation, const Compilation& how);

/// The same for the body of a loop, whose node has these `inputs`. What depends on captured values alone, such as
/// packed weights, is added to the graph of the inputs instead, and joins them.
Plan plan_body(const Computation& body, Vars& inputs, const Compilation& how);

/// The names of cotan's passes and rules, each after those that it builds on.
std::vector<std::string> built_in_passes();
/// All that `skip` can name: those, and then the caller's rules.
std::vector<std::string> pass_names(const RewriteOptions& options);
/// An error if `skip` names anything else.
void validate(const RewriteOptions& options);

/// Applies the rules, and lowers each op that has no kernel.
Vars apply_rules(const Vars& roots, const Compilation& how);
Computation multiply_pointwise(const Computation& computation);
Computation pack_weights(const Computation& computation, const Compilation& how);
Computation tile(const Computation& computation, const Compilation& how);
Computation plan_scans(const Computation& computation, const Compilation& how);
/// With `tiled_bytes`, it looks at batches of that size or more, and takes their readers to be in tiles.
Computation recompute(const Computation& computation, std::optional<Index> tiled_bytes = {});
Computation fuse(const Computation& computation, const Compilation& how);
/// The body with the constants among its captured `inputs` in the place of those.
Computation with_constants_inside(const Computation& body, const Vars& inputs);
Computation hoist(const Computation& body, Vars& inputs);

}  // namespace cotan::detail_
