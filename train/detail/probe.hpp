// What a trainer's functions compute. They are code, which cannot be stored, so a checkpoint has sketches of their
// results for one batch and the weights that it holds.
#pragma once

#include <cotan/train/detail/objective.hpp>
#include <cotan/train/detail/sketch.hpp>
#include <cotan/train/optimizer.hpp>

namespace cotan::detail {

class Probe {
 public:
  /// It measures the loss, and with `all_metrics` the others too.
  Probe(Objective& objective, Optimizer optimizer, CompileOptions compiling, Dataset batch, bool all_metrics,
        Line line);

  /// It changes no state. There are no results if the functions fail on its numbers.
  Sketches run();
  /// Has the next run build its program again.
  void forget() { program_.reset(); }

  /// What the first difference between two runs is in, or nothing.
  static std::string differing(const Sketches& before, const Sketches& now, bool same_arithmetic);

 private:
  void build(const Dataset& batch);
  /// For the first samples of the batch, if that works.
  void build_smallest();

  Objective& objective_;
  Optimizer optimizer_;
  CompileOptions compiling_;
  Dataset batch_;
  bool all_metrics_;
  Line line_;
  Vars inputs_;
  std::map<std::string, Vars> results_;
  std::optional<Program> program_;
};

}  // namespace cotan::detail
