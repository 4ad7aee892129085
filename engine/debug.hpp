// Looking inside graphs and programs.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// What `roots` depend on, in Graphviz's language, with each node's op, types and origin. `to_dot(rewrite(roots))`
/// shows it after the rules, and `Program::plan` after fusion too.
std::string to_dot(const Operands& roots);

/// Both slow a program down.
struct DebugOptions {
  /// Makes the first op whose result holds NaN an error that names it and the user's line.
  bool guard_nan = false;
  /// Times each step, for `Program::profile`.
  bool profile = false;
};

struct OpTime {
  std::string op;
  Index calls = 0;
  double seconds = 0;
};

/// The slowest first. It prints as a table.
struct Profile : std::vector<OpTime> {};
std::ostream& operator<<(std::ostream& stream, const Profile& profile);

}  // namespace cotan
