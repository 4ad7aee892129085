// What steers the compiler.
#pragma once

#include <cotan/engine/debug.hpp>
#include <cotan/engine/op.hpp>
#include <cotan/ops/gradient.hpp>

namespace cotan {

struct RewriteOptions {
  /// Whether to run the passes and rules that docs/architecture.md names.
  bool built_in = true;
  /// The passes and rules to leave out: built-in ones, or those of `rules`. A name that none of them has is an error.
  std::vector<std::string> skip{};
  /// More rules, which are tried first.
  std::vector<Rewrite> rules{};
};

/// A rule that replaces every op that has a lowering by it: what the fused kernels are tested against.
extern const Rewrite lower_everything;

struct CompileOptions {
  /// What `bprop` differentiates the sum of the outputs with respect to.
  Wrt wrt{};
  Unreached unreached = Unreached::error;
  Device device{};
  RewriteOptions rewrites{};
  DebugOptions debug{};
  /// Whether `fprop` commits the updates that the graph declares. Without, state and random draws stand still.
  bool commit = true;
  /// Whether values whose lifetimes do not overlap share memory.
  bool reuse_buffers = true;
  Index max_arena_bytes = Index{16} << 30;
};

}  // namespace cotan
