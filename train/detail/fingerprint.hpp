// Tells whether the program that resumes a checkpoint is the one that wrote it. It compares the settings, the data, the
// values that the run began with, and what the user's functions compute. Numbers are compared as sketches, to within
// rounding, so that a run can move to another machine. Where a change cannot be proved, the fit goes on.
//
// A *run* is all the fits that share one checkpoint. docs/files.md lists what is compared, and the stored names.
#pragma once

#include <cotan/train/detail/fit_state.hpp>
#include <cotan/train/detail/probe.hpp>
#include <cotan/train/detail/trainer.hpp>
#include <set>

namespace cotan::detail_ {

/// Where a fit's batches come from.
struct FitData {
  /// Null for a BatchSource.
  const Dataset* data;
  /// In each epoch.
  Index batches;
  /// They read a training batch and augment it, or read a batch of a validation source.
  std::function<Dataset(Index epoch, Index number)> read, read_validation;
};

class Fingerprint {
 public:
  Fingerprint(TrainerData& trainer, FitData data, const FitOptions& options, Line line);

  // A source, an augmentation, a schedule and an initializer may have state, so a new run must not call them an extra
  // time. The fit reports their results through these functions instead.

  /// For a new run, `begin` comes before the first step, once the model has its shapes.
  bool awaits_first_step() const { return epoch_counts_.empty(); }
  void begin(const Dataset& batch);
  /// After each step, with the schedule's factor.
  void note_step(Index step, const Dataset& batch, double factor);
  void note_validation(Index number, const Dataset& batch);
  void note_failure();

  /// Before resuming: words for what the program has changed, or an empty text. The model stays as it is.
  std::string compare(const TensorFile& checkpoint, const FitState& run);

  /// The state and settings that the model or the loss reads without listing them, and an average's decay. They must
  /// be restored with the model, and have their names in a checkpoint.
  const Parameters& captured_state() const { return captured_state_; }

  void save(TensorFile& checkpoint);

 private:
  /// Builds a trial graph to find what is captured, and gives `values` as they would be before the first step.
  Sketches first_values();
  Sketches values() const;
  Sketch rounding() const;
  /// Probes the functions. If the results are new to the run, it keeps them, and says how they differ from its first.
  std::string probe();

  /// Whether the model was trained by this very run, as when a program fits in stages, or again after an error.
  bool has_run_weights(const TensorFile& checkpoint, const Sketches& now) const;
  void load(const TensorFile& checkpoint);
  /// Whether the run began with this value, or has left it.
  bool is_known(const TensorFile& checkpoint, const std::string& name, const Sketch& value) const;
  bool has_other_weights(const Sketches& now) const;
  std::string compare_values(const TensorFile& checkpoint, const Sketches& now);
  std::string compare_replayed(Index epochs) const;

  TrainerData& trainer_;
  FitData data_;
  const FitOptions& options_;
  Line line_;
  std::map<std::string, std::string> settings_;
  /// Sketches of the data sets, of the first batches and the schedule's factors, and of the values at the run's start.
  Sketches data_sketches_, seen_, start_;
  /// Each count of epochs that the run has been given.
  std::vector<Index> epoch_counts_;
  /// The names of the parameters that had no value when this fit began, and their count when the run did.
  std::set<std::string> shapeless_;
  Index start_shapeless_ = 0;
  /// Captured weights, such as a teacher's, are compared but not stored.
  Parameters captured_state_, captured_weights_;
  /// The types and ranges of the run's first batch.
  TensorFile batch_spec_;
  std::optional<Probe> probe_;
  /// One entry for each version of the functions: a switch or a later stage may change them during a run.
  std::vector<Sketches> probe_results_;
};

/// A model that has no shapes yet would accept any from a checkpoint, so they are checked against what `batch` implies.
void require_fitting_shapes(TrainerData& trainer, const Dataset& batch, const TensorFile& checkpoint, Line line);

}  // namespace cotan::detail_
