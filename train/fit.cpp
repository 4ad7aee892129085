// A trainer's epochs, with their schedule, validation and checkpoints.
#include <cotan/io/weights.hpp>
#include <cotan/train/detail/optimizer.hpp>
#include <cotan/train/detail/progress.hpp>
#include <cotan/train/detail/reader.hpp>
#include <cotan/train/detail/resume.hpp>
#include <cotan/train/detail/trainer.hpp>
#include <iostream>

namespace cotan {
namespace {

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
void warn_if_idle(const detail::Run& run, const FitOptions& options) {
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

}  // namespace

class Trainer::Fit {
 public:
  /// `data` is what the source is made from, if it is a data set.
  Fit(Trainer& trainer, const Dataset* data, const BatchSource& source, const detail::Run::Feed& feed,
      const FitOptions& options, Line line)
      : trainer_(trainer),
        own_(*trainer.data_),
        source_(source),
        options_(options),
        line_(line),
        run_{feed, own_.epochs_done} {
    require(fitting_.owns_lock(),
            "two threads are fitting with one Trainer: give each its own, with a model of its own");
    own_.stopping = false;
    detail::validate(source);
    check(options, source.batches);
    validation_ = options.validation
                      ? own_.source_of(*options.validation, options.batch, /*shuffle=*/false, /*join_single=*/false)
                      : options.validation_source;
    if (validation_) detail::validate(*validation_);
    require(!own_.training_stream || options.checkpoint.empty() || own_.team.ranks() == 1,
            "a checkpoint cannot hold the streams of several ranks");
    run_.stream = own_.training_stream;
    own_.team.require_same(
        message(feed.samples, " ", feed.batch, " ", options.epochs, feed.shuffle, validation_.has_value()),
        "data or options");
    resume(data);
    own_.team.require_same(message(run_.history.epochs(), " ", run_.steps), "checkpoints: all must see the same file");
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
        if (caught_up_after([&] { return take_steps(); })) end_epoch();
        save();
      }
    } catch (...) {
      if (fingerprint_ && run_.taken > 0) fingerprint_->note_failure();
      throw;
    }
    own_.epochs_done = std::max(own_.epochs_done, run_.earlier_epochs + run_.history.epochs());
    if (run_.finished(options_) && own_.team.rank() == 0 && !only_validates) warn_if_idle(run_, options_);
    const auto lock = own_.alone();
    if (options_.patience && !run_.best.tensors.empty()) {
      load_weights(own_.model, run_.best);
      optimizer_.drop_accumulated();  // which are gradients at other weights
    } else if (run_.taken > 0 && options_.checkpoint.empty()) {
      apply_rest();  // if it was stopped, and cannot go on
    }
    return run_.history;
  }

 private:
  /// Whether any rank was told to stop.
  bool stopped() const {
    return own_.team.ranks() == 1 ? own_.stopping.load()
                                  : own_.team.all_sum(Tensor({}, {own_.stopping ? 1 : 0})).item() > 0;
  }

  void save() {
    if (options_.checkpoint.empty() || own_.team.rank() > 0 || (run_.steps == 0 && run_.history.epochs() == 0)) return;
    const auto lock = own_.alone();
    detail::save(run_, trained_, fingerprint_, options_.checkpoint);
  }

  /// The steps so far outlast a failure of the data.
  template <class Action>
  auto saving_on_failure(const Action& action) {
    try {
      return action();
    } catch (...) {
      own_.catch_up();
      save();
      throw;
    }
  }

  /// No step stays queued, however `steps` end. The error of a bad one comes before any other, as it happened earlier.
  bool caught_up_after(const std::function<bool()>& steps) const {
    bool result = false;
    try {
      result = steps();
    } catch (...) {
      own_.catch_up();
      throw;
    }
    own_.catch_up();
    return result;
  }

  bool shows() const { return options_.progress && own_.team.rank() == 0; }
  Stream seeds(Index epoch) const { return Stream(own_.seed).fork("feed").fork(run_.earlier_epochs + epoch); }

  void resume(const Dataset* data) {
    if (options_.checkpoint.empty()) return;
    const auto read = [this](Index epoch, Index number) {
      return augmented(detail::read_batch(source_, epoch, seeds(epoch), number), options_, seeds(epoch).bits(number));
    };
    const auto read_validation = [this, source = validation_](Index, Index number) {
      return detail::read_batch(*source, 0, own_.evaluation_seeds, number);
    };
    fingerprint_.emplace(trained_, detail::Supply{data, source_.batches, read, read_validation}, options_, line_);
    if (options_.validation_source) {
      validation_->make = [this, make = validation_->make](const BatchRequest& request) {
        Dataset batch = make(request);
        if (fingerprint_) fingerprint_->note_validation(request.number, batch);
        return batch;
      };
    }
    const auto lock = own_.alone();
    const auto batch = data != nullptr && !options_.augment ? std::optional(read(0, 0)) : std::nullopt;
    if (!detail::resume(run_, trained_, fingerprint_, batch, options_, line_) || !shows()) return;
    std::cerr << options_.checkpoint.string() << ": resuming with " << run_.history.epochs() << " of "
              << options_.epochs << " epochs done, and with its rate of " << own_.optimizer.rate() << '\n';
  }

  void schedule(Index step) {
    if (!options_.schedule) return;
    factor_ = options_.schedule(step, options_.epochs * source_.batches);
    optimizer_.set_rate_factor(factor_);
  }

  /// Applies the gradients that are still accumulating. The checkpoint keeps what that changes, for a run that goes on.
  void apply_rest() {
    const auto lock = own_.alone();
    if (optimizer_.accumulated_steps() == 0) return;
    const auto state = [&] { return options_.checkpoint.empty() ? TensorFile() : detail::state_of(trained_); };
    TensorFile before = state();
    optimizer_.apply_accumulated(own_.model.parameters(), own_.compiling.device);
    if (own_.average) own_.average->update();
    std::erase_if(before.tensors, [after = state()](const auto& entry) { return after[entry.first] == entry.second; });
    run_.before_rest = std::move(before);
  }

  /// The rest of the current epoch. Returns whether it came to the end.
  bool take_steps() {
    const Index epoch = run_.history.epochs();
    if (own_.training_stream && run_.steps == 0) own_.training_stream->reset();
    progress_.emplace(message("epoch ", epoch + 1, "/", options_.epochs), source_.batches, run_.steps, shows());
    detail::Reader reader(source_, epoch, seeds(epoch), run_.steps);
    if (run_.steps == source_.batches) schedule((epoch + 1) * source_.batches - 1);
    while (run_.steps < source_.batches) {
      if (stopped()) return false;
      const Index number = epoch * source_.batches + run_.steps;
      const Dataset batch = saving_on_failure([&] { return reader.next(); });
      schedule(number);
      const Dataset changed = augmented(batch, options_, seeds(epoch).bits(run_.steps));
      const std::optional<double> loss = take_step(changed, batch.size());
      if (fingerprint_) {
        const auto lock = own_.alone();
        fingerprint_->note_step(number, changed, factor_);
      }
      run_.samples += batch.size();
      ++run_.taken;
      run_.had_rate = run_.had_rate || own_.optimizer.rate() * factor_ > 0;
      own_.epochs_done = run_.earlier_epochs + epoch + 1;
      progress_->update(++run_.steps, batch.size(), [this] {
        own_.catch_up();
        return epoch_loss();
      });
      if (options_.after_step) options_.after_step(number, *loss);
    }
    return true;
  }

  /// Adds the step to the run's loss, for the `samples` that the batch had before it was augmented. Returns its own,
  /// unless it is only queued.
  std::optional<double> take_step(const Dataset& batch, Index samples) {
    if (fingerprint_ && fingerprint_->is_blank()) {
      const auto lock = own_.alone();
      own_.load(own_.training, batch, line_);
      fingerprint_->begin(batch);
    }
    // An epoch counts as begun only after a step that is known to be good.
    const bool has_begun = run_.steps > 0 && run_.taken > 0;
    if (has_begun && !options_.after_step && batch.size() == samples && !loss_is_summed() &&
        own_.queue_step(batch, run_.loss_sum, line_))
      return std::nullopt;
    const double loss = trainer_.step(batch, line_);
    run_.loss_sum += loss * static_cast<double>(run_.adds_sums && loss_is_summed() ? 1 : samples);
    return loss;
  }

  bool loss_is_summed() const {
    if (!summed_) {
      const auto lock = own_.alone();
      summed_ = own_.objective.growth() != detail::Growth::none;
    }
    return *summed_;
  }

  double epoch_loss() const {
    return run_.loss_sum / static_cast<double>(run_.adds_sums && loss_is_summed() ? 1 : run_.samples);
  }

  void end_epoch() {
    if (run_.history.epochs() + 1 == options_.epochs) apply_rest();
    const Metrics metrics = saving_on_failure(
        [&] { return validation_ ? own_.evaluate(*validation_, line_, !run_.adds_sums) : Metrics(); });
    progress_->report_validation(metrics.all);
    progress_.reset();
    const bool improved = run_.end_epoch(own_.optimizer.rate() * factor_, epoch_loss(), metrics.all);
    if (improved && (options_.patience || !options_.checkpoint.empty())) run_.best = weights_of(own_.model);
    if (options_.after_epoch) options_.after_epoch(run_.history);
  }

  Trainer& trainer_;
  Data& own_;
  detail::OptimizerData& optimizer_ = detail::data_of(own_.optimizer);
  std::unique_lock<std::recursive_mutex> fitting_{own_.fitting, std::try_to_lock};
  const BatchSource& source_;
  const FitOptions& options_;
  Line line_;
  detail::Run run_;
  detail::Trained trained_{own_.objective,
                           own_.optimizer,
                           own_.average,
                           own_.compiling,
                           own_.team,
                           own_.seed,
                           own_.training_stream.has_value(),
                           own_.left};
  std::optional<detail::Fingerprint> fingerprint_;  // with a checkpoint
  std::optional<BatchSource> validation_;
  mutable std::optional<bool> summed_;
  double factor_ = 1;  // of the schedule, at the last step
  std::optional<detail::Progress> progress_;
};

History Trainer::fit(const Dataset& data, const FitOptions& options, Line line) {
  const BatchSource source = data_->source_of(data, options.batch, options.shuffle, /*join_single=*/true);
  return Fit(*this, &data, source, {data.size(), options.batch, data_->seed, options.shuffle}, options, line).run();
}

History Trainer::fit(const BatchSource& source, const FitOptions& options, Line line) {
  return Fit(*this, nullptr, source, {source.batches, detail::Run::Feed::of_source, data_->seed, false}, options, line)
      .run();
}

}  // namespace cotan
