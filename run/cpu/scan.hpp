// Runs the plan of a loop's body once for each step. Nothing is copied on the way: the plan's inputs are pointed at the
// slices and at the results of the step before, and its results at their places in the stacks.
#pragma once

#include <cotan/compiler/plan.hpp>

namespace cotan::cpu {

/// The node's inputs are the plan's: carried, sliced and captured values. Its outputs are the plan's too: the stacks,
/// and then the carried values.
struct Repetition {
  std::shared_ptr<const detail::Plan> plan;
  Index carried, sliced;
  Index length;
  bool reverse;
  /// Each of `parts` threads takes its own share of `rows` rows through all steps.
  Index rows = 1;
  Index parts = 1;
  /// Or else, without carried values, each thread takes its own steps.
  bool over_tiles = false;
};

/// Sets `rows` and `parts`, if no step of the plan mixes the rows, and if that is the best use of the threads.
void split_rows(Repetition& loop, const Device& device);

Kernel prepare_scan(Preparation& node, const Repetition& loop);

}  // namespace cotan::cpu
