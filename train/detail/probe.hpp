// What a trainer's functions compute. They are code, which cannot be stored, so a checkpoint has sketches of their
// results. The batch and all parameters are made up, so these depend neither on the data nor on how far a run has come.
#pragma once

#include <cotan/io/safetensors.hpp>
#include <cotan/train/detail/objective.hpp>
#include <cotan/train/detail/sketch.hpp>
#include <cotan/train/optimizer.hpp>

namespace cotan::detail_ {

/// The types and the ranges of a batch's tensors, under their names in a checkpoint, and a batch made up from those.
TensorFile batch_spec_of(const Dataset& batch);
Dataset batch_from(const TensorFile& spec);

class Probe {
 public:
  /// It measures the loss, and with `all_metrics` the others too. It changes no state.
  Probe(Objective& objective, const Optimizer& optimizer, CompileOptions compiling, const Dataset& batch,
        bool all_metrics, Line line);

  /// If the functions fail on the made-up numbers, there is only the entry "arithmetic", which is `rounding_of`.
  const Sketches& results() const { return results_; }
  /// Whether a switch has changed the functions since.
  bool stale() const { return graph_.stale(); }
  /// What the first difference from another probe's results is in, or nothing.
  std::string differing(const Sketches& other) const;

 private:
  Graph graph_;
  Sketches results_;
};

/// Equal for devices that round alike.
Sketch rounding_of(const Device& device);

}  // namespace cotan::detail_
