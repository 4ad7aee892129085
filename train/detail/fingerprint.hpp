// What makes a fit the same as the one that wrote a checkpoint: its data, its settings, the values that it starts from,
// and what its functions compute. All is compared to within rounding, so that a run can move to another machine.
#pragma once

#include <cotan/train/detail/probe.hpp>
#include <cotan/train/detail/run.hpp>
#include <set>

namespace cotan::detail {

/// What a fit works with, of its trainer's.
struct Trained {
  Objective& objective;
  const Optimizer& optimizer;
  const std::optional<WeightAverage>& average;
  const CompileOptions& compiling;
  const Team& team;
  std::uint64_t seed;
  bool streams;
  /// The values that a failed fit has left, which are ahead of its checkpoint.
  Sketches& left;
};

/// A fit's data.
struct Supply {
  /// Null for a source.
  const Dataset* data;
  Index batches;
  /// Batches of the run's first epoch, and of a validation source.
  std::function<Dataset(Index number)> read, read_validation;
  /// As for the run's first step.
  std::function<Dataset(const Dataset&)> augment;
};

class Fingerprint {
 public:
  Fingerprint(const Trained& trained, Supply supply, const FitOptions& options, Line line);

  // A new run asks its sources for nothing extra, and shows their batches as they pass.

  /// Before each step of the first epoch.
  void note_step(Index number, const Dataset& batch, const Dataset& augmented);
  void note_validation(Index number, const Dataset& batch);
  void note_failure();

  /// For a run that resumes: what has changed, or nothing. A checkpoint without a fingerprint need only fit the model.
  /// The model stays as it is.
  std::string compare(const TensorFile& checkpoint, const Run& run);

  /// What changes in a run, and belongs neither to the model nor to the optimizer: the state and settings that
  /// functions have captured, and an average's decay. Each has its name in a checkpoint.
  const Parameters& extras() const { return extras_; }

  void save(TensorFile& checkpoint);

 private:
  /// Describes the fit as it is now. During `with_shapes` the model has its first values.
  void begin(const Dataset& first, const std::function<void()>& with_shapes = {});
  void find_extras(const Graph& graph);
  Sketches values() const;
  std::string arithmetic() const;

  std::string compare_data(const Sketches& before, const Dataset& batch, const Dataset& augmented) const;
  std::string compare_values(const TensorFile& checkpoint) const;
  std::string compare_functions(const TensorFile& checkpoint);
  std::string compare_length(const Sketches& before, const Run& run) const;

  Trained trained_;
  Supply supply_;
  const FitOptions& options_;
  Line line_;
  std::map<std::string, std::string> settings_;
  /// Of the data and the schedule, and of the values at the start of the run.
  Sketches feed_, start_;
  /// What the run began with, and each count of epochs that it has been given.
  std::string start_arithmetic_;
  Index start_shapeless_ = 0;
  std::vector<Index> lengths_;
  /// The names of the parameters that had no value when this fit began.
  std::set<std::string> shapeless_;
  Parameters extras_;
  std::optional<Probe> probe_;
};

}  // namespace cotan::detail
