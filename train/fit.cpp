// A trainer's epochs, with their schedule, validation and checkpoints.
#include <cotan/io/detail/file.hpp>
#include <cotan/train/checkpoint.hpp>
#include <cotan/train/detail/fingerprint.hpp>
#include <cotan/train/detail/optimizer.hpp>
#include <cotan/train/detail/progress.hpp>
#include <cotan/train/detail/reader.hpp>
#include <iostream>

namespace cotan {
namespace detail_ {
namespace {

constexpr const char* average_prefix = "average.";

void check(const FitOptions& options, Index steps) {
  require(options.epochs > 0, "there must be at least one epoch, not ", options.epochs);
  require(options.epochs < std::numeric_limits<Index>::max() / steps, options.epochs, " epochs are too many");
  require(!options.patience || options.validation || options.validation_source, "early stopping needs validation data");
  require(!options.validation || !options.validation_source, "give validation data or a validation source, not both");
  require(options.patience.value_or(1) > 0, "the patience must be at least one epoch");
  require(!options.validation || options.validation->size() > 0, "the validation data has no samples");
}

/// A function that knows nothing of weights keeps them.
Dataset augmented(const Dataset& batch, const FitOptions& options, std::uint64_t seed) {
  Dataset changed = options.augment ? options.augment(batch, seed) : batch;
  if (batch.weights() == nullptr || changed.weights() != nullptr) return changed;
  require(changed.size() == batch.size(),
          "augment has changed the count of samples, so it must give their weights too");
  const auto copied = [](std::span<const Tensor> tensors) { return std::vector(tensors.begin(), tensors.end()); };
  return {copied(changed.inputs()), copied(changed.targets()), *batch.weights()};
}

/// Says why a fit that ran to its end has done less than it seems to have.
void warn_if_idle(const FitState& run, const FitOptions& options) {
  const auto warn = [](const auto&... parts) { std::cerr << message("warning: ", parts..., '\n'); };
  if (run.taken == 0) {
    warn(options.checkpoint.string(), ": its run has already ended after ", run.history.epochs(),
         " epochs, so this fit took no step. For a new run, use another checkpoint; to go on, raise the ",
         run.history.epochs() < options.epochs ? "patience" : "epochs");
  } else if (!run.had_rate) {
    warn("no weight moved: the rate was 0 at each of the fit's ", run.taken, " steps");
  }
  if (options.patience && !run.history.best)
    warn("the validation loss was never finite, so there is no best epoch, and the model has the last one's weights");
}

class Fit {
 public:
  /// `data` is what the source is made from, if it is a data set.
  Fit(TrainerData& trainer, const Dataset* data, const BatchSource& source, const FitState::Batching& batching,
      const FitOptions& options, Line line)
      : trainer_(trainer), source_(source), options_(options), line_(line), run_{batching, trainer_.epochs_done} {
    require(fitting_.owns_lock(),
            "two threads are fitting with one Trainer: give each its own, with a model of its own");
    trainer_.stopping = false;
    validate(source);
    check(options, source.batches);
    validation_ = options.validation
                      ? trainer_.source_of(*options.validation,
                                           trainer_.cut_for_evaluation(*options.validation, options.batch, line))
                      : options.validation_source;
    if (validation_) validate(*validation_);
    require(!trainer_.training_stream || options.checkpoint.empty() || trainer_.team.ranks() == 1,
            "a checkpoint cannot hold the streams of several ranks");
    run_.stream = trainer_.training_stream;
    require_same(
        trainer_.team,
        message(batching.samples, " ", batching.batch, " ", options.epochs, batching.shuffle, validation_.has_value()),
        "data or options");
    if (!options.checkpoint.empty()) open_checkpoint(data);
    require_same(trainer_.team, message(run_.history.epochs(), " ", run_.steps),
                 "checkpoints: all must see the same file");
  }

  Fit(const Fit&) = delete;
  Fit& operator=(const Fit&) = delete;
  ~Fit() { optimizer_.set_rate_factor(1); }  // NOLINT(bugprone-exception-escape): 1 is valid

  History run() {
    const bool kept_last = std::exchange(run_.keeps_last, !options_.patience);
    if (run_.finished(options_) && kept_last != run_.keeps_last && !run_.best.tensors.empty())
      save();  // so that load_weights gives what this fit does
    const bool only_validates = run_.steps == source_.batches;
    try {
      while (!run_.finished(options_) && !stopped()) {
        const bool epoch_is_over = take_steps();
        trainer_.catch_up();
        if (epoch_is_over) end_epoch();
        save();
      }
    } catch (...) {
      if (fingerprint_ && run_.taken > 0) fingerprint_->note_failure();
      trainer_.catch_up();  // the error of a queued step happened earlier, and so comes out instead
      throw;
    }
    trainer_.epochs_done = std::max(trainer_.epochs_done, run_.earlier_epochs + run_.history.epochs());
    if (run_.finished(options_) && trainer_.team.rank() == 0 && !only_validates) warn_if_idle(run_, options_);
    const auto lock = trainer_.alone();
    if (options_.patience && !run_.best.tensors.empty()) {
      load_weights(trainer_.model, run_.best);
      optimizer_.drop_accumulated();  // which are gradients at other weights
    } else if (run_.taken > 0 && options_.checkpoint.empty()) {
      flush_gradients();  // if it was stopped, and cannot go on
    }
    return run_.history;
  }

 private:
  /// Whether any rank was told to stop.
  bool stopped() const { return on_any_rank(trainer_.team, trainer_.stopping); }

  /// What steps change, under its names in a checkpoint.
  TensorFile state() const {
    TensorFile checkpoint = make_checkpoint(trainer_.model, {trainer_.optimizer});
    for (const Parameter& parameter : trainer_.average ? trainer_.average->everything() : Parameters()) {
      if (parameter.has_value()) checkpoint.tensors.emplace(average_prefix + parameter.name(), parameter.value());
    }
    return checkpoint;
  }

  void save() {
    if (options_.checkpoint.empty() || trainer_.team.rank() > 0 || (run_.steps == 0 && run_.history.epochs() == 0))
      return;
    const auto lock = trainer_.alone();
    TensorFile checkpoint = state();
    run_.save(checkpoint);
    if (fingerprint_) fingerprint_->save(checkpoint);
    write_safetensors(options_.checkpoint, checkpoint);
  }

  /// The steps so far outlast a failure of the data.
  template <class Action>
  auto saving_on_failure(const Action& action) {
    try {
      return action();
    } catch (...) {
      trainer_.catch_up();
      save();
      throw;
    }
  }

  bool shows() const { return options_.progress && trainer_.team.rank() == 0; }
  Stream seeds(Index epoch) const { return Stream(trainer_.seed).fork("feed").fork(run_.earlier_epochs + epoch); }

  /// Whatever is wrong with the file, or with writing the next one, is an error before the model changes.
  void open_checkpoint(const Dataset* data) {
    const auto read = [this](Index epoch, Index number) {
      return augmented(read_batch(source_, epoch, seeds(epoch), number), options_, seeds(epoch).bits(number));
    };
    const auto read_validation = [this, source = validation_](Index, Index number) {
      return read_batch(*source, 0, trainer_.evaluation_seeds, number);
    };
    fingerprint_.emplace(trainer_, FitData{data, source_.batches, read, read_validation}, options_, line_);
    if (options_.validation_source) {
      validation_->make = [this, make = validation_->make](const BatchRequest& request) {
        Dataset batch = make(request);
        if (fingerprint_) fingerprint_->note_validation(request.number, batch);
        return batch;
      };
    }
    const auto lock = trainer_.alone();
    const std::filesystem::path& path = options_.checkpoint;
    if (!about_file(path, [&] { return std::filesystem::exists(path); })) return prepare_to_write(path);
    TensorFile checkpoint = read_safetensors(path);
    about_file(path, [&] { run_.load(checkpoint); });
    if (checkpoint.tensors.contains("run.batch")) {
      require_unchanged(about_file(path, [&] { return fingerprint_->compare(checkpoint, run_); }));
    } else {
      fingerprint_.reset();  // for good: release 1.0 and 1.1 did not store what the run began with
      if (data != nullptr && !options_.augment)
        about_file(path, [&] { require_fitting_shapes(trainer_, read(0, 0), checkpoint, line_); });
    }
    if (!run_.finished(options_)) prepare_to_write(path);
    restore(std::move(checkpoint));
    if (!shows()) return;
    std::cerr << path.string() << ": resuming with " << run_.history.epochs() << " of " << options_.epochs
              << " epochs done, and with its rate of " << trainer_.optimizer.rate() << '\n';
  }

  /// Rank 0 decides.
  void require_unchanged(const std::string& change) const {
    if (!on_any_rank(trainer_.team, trainer_.team.rank() == 0 && !change.empty())) return;
    fail(options_.checkpoint.string(), ": since its run began, the program has changed ",
         change.empty() ? "in a way that rank 0 names" : change,
         ". To go on with that run, undo the change. For a new run, delete the file or name another; load_weights can "
         "start that from this one's weights");
  }

  void restore(TensorFile checkpoint) {
    const bool lacks_best = run_.history.best && run_.best.tensors.empty();  // as release 1.0 left it without patience
    const bool at_best = run_.history.best == run_.history.epochs() - 1 && run_.steps == 0;
    require(!lacks_best || at_best || !options_.patience, options_.checkpoint.string(),
            ": it does not hold the weights of its best epoch, so early stopping cannot be added to its run");
    // With more epochs, the run goes on as if it had never ended.
    const bool is_ending = run_.steps > 0 && run_.history.epochs() + 1 == options_.epochs;
    if (!run_.finished(options_) && !is_ending) {
      for (auto& [name, tensor] : run_.before_flush.tensors) checkpoint.tensors[name] = std::move(tensor);
      run_.before_flush = {};
    }
    about_file(options_.checkpoint, [&] { restore_checkpoint(trainer_.model, {trainer_.optimizer}, checkpoint); });
    if (fingerprint_) load_parameters(fingerprint_->captured_state(), checkpoint, {.partial = true});
    if (trainer_.average)
      load_parameters(trainer_.average->everything(), checkpoint, {.partial = true, .prefix = average_prefix});
    if (at_best && lacks_best) run_.best = weights_of(trainer_.model);
  }

  void schedule(Index step) {
    if (!options_.schedule) return;
    factor_ = options_.schedule(step, options_.epochs * source_.batches);
    optimizer_.set_rate_factor(factor_);
  }

  /// Applies the gradients that are still accumulating. The checkpoint keeps what that changes, for a run that goes on.
  void flush_gradients() {
    const auto lock = trainer_.alone();
    if (optimizer_.accumulated_steps() == 0) return;
    const bool saves = !options_.checkpoint.empty();
    TensorFile before = saves ? state() : TensorFile();
    optimizer_.apply_accumulated(trainer_.model.parameters(), trainer_.compiling.device);
    if (trainer_.average) trainer_.average->update();
    if (!saves) return;
    std::erase_if(before.tensors, [after = state()](const auto& entry) { return after[entry.first] == entry.second; });
    run_.before_flush = std::move(before);
  }

  /// The rest of the current epoch. Returns whether it came to the end.
  bool take_steps() {
    const Index epoch = run_.history.epochs();
    if (trainer_.training_stream && run_.steps == 0) trainer_.training_stream->reset();
    progress_.emplace(message("epoch ", epoch + 1, "/", options_.epochs), source_.batches, run_.steps, shows());
    const Stream own_seeds = seeds(epoch);
    Reader reader(source_, epoch, own_seeds, run_.steps);
    if (run_.steps == source_.batches) schedule((epoch + 1) * source_.batches - 1);
    while (run_.steps < source_.batches) {
      if (stopped()) return false;
      const Index number = epoch * source_.batches + run_.steps;
      const Dataset batch = saving_on_failure([&] { return reader.next(); });
      schedule(number);
      const Dataset changed = augmented(batch, options_, own_seeds.bits(run_.steps));
      const std::optional<double> loss = take_step(changed, batch.size());
      if (fingerprint_) {
        const auto lock = trainer_.alone();
        fingerprint_->note_step(number, changed, factor_);
      }
      run_.samples += batch.size();
      ++run_.taken;
      run_.had_rate = run_.had_rate || trainer_.optimizer.rate() * factor_ > 0;
      trainer_.epochs_done = run_.earlier_epochs + epoch + 1;
      progress_->update(++run_.steps, batch.size(), [this] {
        trainer_.catch_up();
        return epoch_loss();
      });
      if (options_.after_step) options_.after_step(number, *loss);
    }
    return true;
  }

  /// Adds the step to the run's loss, for the `samples` that the batch had before it was augmented. Returns its own,
  /// unless it is only queued.
  std::optional<double> take_step(const Dataset& batch, Index samples) {
    if (fingerprint_ && fingerprint_->awaits_first_step()) {
      const auto lock = trainer_.alone();
      trainer_.load(trainer_.training, batch, line_);
      fingerprint_->begin(batch);
    }
    // An epoch counts as begun only after a step that is known to be good.
    const bool has_begun = run_.steps > 0 && run_.taken > 0;
    if (has_begun && !options_.after_step && batch.size() == samples && !loss_is_summed() &&
        trainer_.queue_step(batch, run_.loss_sum, line_))
      return std::nullopt;
    const double loss = trainer_.step(batch, line_);
    run_.loss_sum += loss * static_cast<double>(run_.adds_sums && loss_is_summed() ? 1 : samples);
    return loss;
  }

  bool loss_is_summed() const {
    if (!summed_) {
      const auto lock = trainer_.alone();
      summed_ = trainer_.objective.is_summed();
    }
    return *summed_;
  }

  double epoch_loss() const {
    return run_.loss_sum / static_cast<double>(run_.adds_sums && loss_is_summed() ? 1 : run_.samples);
  }

  void end_epoch() {
    if (run_.history.epochs() + 1 == options_.epochs) flush_gradients();
    const Metrics metrics = saving_on_failure(
        [&] { return validation_ ? trainer_.evaluate(*validation_, line_, !run_.adds_sums) : Metrics(); });
    progress_->report_validation(metrics.all);
    progress_.reset();
    const bool improved = run_.end_epoch(trainer_.optimizer.rate() * factor_, epoch_loss(), metrics.all);
    if (improved && (options_.patience || !options_.checkpoint.empty())) run_.best = weights_of(trainer_.model);
    if (options_.after_epoch) options_.after_epoch(run_.history);
  }

  TrainerData& trainer_;
  OptimizerData& optimizer_ = data_of(trainer_.optimizer);
  std::unique_lock<std::recursive_mutex> fitting_{trainer_.fitting, std::try_to_lock};
  const BatchSource& source_;
  const FitOptions& options_;
  Line line_;
  FitState run_;
  std::optional<Fingerprint> fingerprint_;  // with a checkpoint
  std::optional<BatchSource> validation_;
  mutable std::optional<bool> summed_;
  double factor_ = 1;  // of the schedule, at the last step
  std::optional<Progress> progress_;
};

}  // namespace
}  // namespace detail_

History Trainer::fit(const Dataset& data, const FitOptions& options, Line line) {
  const BatchSource source = data_->source_of(data, options.batch, options.shuffle, /*join_single=*/true);
  return detail_::Fit(*data_, &data, source, {data.size(), options.batch, data_->seed, options.shuffle}, options, line)
      .run();
}

History Trainer::fit(const BatchSource& source, const FitOptions& options, Line line) {
  return detail_::Fit(*data_, nullptr, source,
                      {source.batches, detail_::FitState::Batching::of_source, data_->seed, false}, options, line)
      .run();
}

}  // namespace cotan
