// A program as a function without side effects: its state comes in as more inputs, and goes out as more outputs.
#pragma once

#include <cotan/compiler/plan.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::c {

struct PureFunction {
  /// It has no updates and no parameters. Its inputs are the arguments, and then `state`. Its outputs are the results,
  /// then the new values of `written`, and then checks.
  detail::Plan plan;
  std::vector<std::string> argument_names;
  Types arguments, results;
  /// Positions in the state.
  std::vector<Index> written;
};

/// What the programs write, and the settings that they read.
Parameters state_of(const std::vector<detail::PlainProgram>& programs);

/// All other parameters become constants, and so does whatever follows from those alone.
PureFunction make_pure(const detail::PlainProgram& program, const Parameters& state);

}  // namespace cotan::c
