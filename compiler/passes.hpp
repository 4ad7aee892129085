// The passes between the rules and the plan. They must know the ops, so they are defined in compiler/fusion/ and
// ops/scan/.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/compiler/rewriter.hpp>
#include <cotan/engine/apply.hpp>
#include <cotan/run/program.hpp>

namespace cotan::detail {

template <class Definition>
bool has_op(const Graph& graph) {
  for (Id id = 0; id < graph.node_count(); ++id) {
    if (op_cast<Definition>(graph.node(id).op) != nullptr) return true;
  }
  return false;
}

/// On the CPU, settles each convolution's algorithm, and makes the packing of its weights a step of its own.
Computation choose_convolutions(const Computation& computation, const CompileOptions& options);

/// On the CPU, has each thread take a few samples at a time through many steps, while they are in its cache.
Computation tile(const Computation& computation, const CompileOptions& options);

/// Gives the body of each scan a plan, without the stacks and the carried values that nothing reads.
Computation plan_scans(const Computation& computation, const CompileOptions& options);
/// The plan that an op repeats, as text. Most have none.
std::string body_text(const OpPtr& op);

/// Packed weights have gaps that nothing writes, where guard_nan would find what the arena held before.
inline bool packs(const CompileOptions& options) {
  return is_enabled(options.rewrites, "pack") && !options.debug.guard_nan;
}

/// Makes the packing of a product's weights a step of its own, where that serves many products or many runs.
Computation pack_weights(const Computation& computation, const CompileOptions& options);

/// guard_nan names the first op that gives NaN, and so must see the result of each.
inline bool fuses(const CompileOptions& options) {
  return is_enabled(options.rewrites, "fuse") && !options.debug.guard_nan;
}

/// Computes a cheap value, such as 1 - y * y, again where a later loop needs it, instead of storing it until then.
Computation recompute(const Computation& computation, const CompileOptions& options);

/// It changes no bit of any elementwise result, since each op still rounds its own.
Computation fuse(const Computation& computation, const CompileOptions& options);

struct FusedPart {
  OpPtr op;
  Origin origin;
};

/// What a fused op stands for, in order. Any other op has no parts.
std::span<const FusedPart> parts_of(const OpPtr& op);

}  // namespace cotan::detail
