// What makes a fit the same as the one that wrote a checkpoint: its data, its settings, the values that it starts from,
// and what its functions compute. All is compared to within rounding, so that a run can move to another machine.
#pragma once

#include <cotan/train/detail/fit_state.hpp>
#include <cotan/train/detail/probe.hpp>
#include <cotan/train/detail/trainer.hpp>
#include <set>

namespace cotan::detail {

/// A fit's data.
struct FitData {
  /// Null for a source.
  const Dataset* data;
  Index batches;
  /// The run's batches, augmented, and those of a validation source.
  std::function<Dataset(Index epoch, Index number)> read, read_validation;
};

class Fingerprint {
 public:
  Fingerprint(TrainerData& trainer, FitData data, const FitOptions& options, Line line);

  // A source, an augmentation, a schedule and an initializer may have state, so a new run asks them for nothing extra,
  // and shows their results as they pass.

  /// Whether the next step is the run's first. `begin` comes before it, once the model has its shapes.
  bool awaits_first_step() const { return epoch_counts_.empty(); }
  void begin(const Dataset& batch);
  /// After each step, with the schedule's factor.
  void note_step(Index step, const Dataset& batch, double factor);
  void note_validation(Index number, const Dataset& batch);
  void note_failure();

  /// For a run that resumes: what has changed, or nothing. The model stays as it is.
  std::string compare(const TensorFile& checkpoint, const FitState& run);

  /// What changes in a run, and belongs neither to the model nor to the optimizer: the state and settings that
  /// functions have captured, and an average's decay. Each has its name in a checkpoint.
  const Parameters& captured_state() const { return captured_state_; }

  void save(TensorFile& checkpoint);

 private:
  /// Finds the extras, and the values that the fit starts from.
  Sketches first_values();
  Sketches values() const;
  Sketch rounding() const;
  /// Probes the functions as they are now. Returns how they differ from all that the run has had.
  std::string probe();

  /// Whether the model has weights that the run has made.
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
  /// Of the data sets, of the batches and factors that have passed, and of the values at its start.
  Sketches data_sketches_, seen_, start_;
  /// Each count of epochs that the run has been given.
  std::vector<Index> epoch_counts_;
  /// The names of the parameters that had no value when this fit began, and their count when the run did.
  std::set<std::string> shapeless_;
  Index start_shapeless_ = 0;
  /// Beside the extras, the weights that functions have captured, such as a teacher's. They are compared and not
  /// stored.
  Parameters captured_state_, captured_weights_;
  /// Of the run's first batch.
  TensorFile batch_spec_;
  std::optional<Probe> probe_;
  /// The results of each form that the functions have had.
  std::vector<Sketches> probe_results_;
};

/// A model without shapes would take any from a checkpoint. It stays without them.
void require_fitting_shapes(TrainerData& trainer, const Dataset& batch, const TensorFile& checkpoint, Line line);

}  // namespace cotan::detail
