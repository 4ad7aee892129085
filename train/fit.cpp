// A trainer's epochs, with their schedule, validation and checkpoints.
#include <cotan/engine/counter.hpp>
#include <cotan/train/checkpoint.hpp>
#include <cotan/train/detail/progress.hpp>
#include <cotan/train/detail/resume.hpp>
#include <cotan/train/detail/trainer.hpp>
#include <iostream>

namespace cotan {
namespace {

void check(const FitOptions& options, Index steps) {
  require(options.epochs > 0, "there must be at least one epoch, not ", options.epochs);
  require(options.epochs < std::numeric_limits<Index>::max() / steps, options.epochs, " epochs are too many");
  require(!options.patience || options.validation, "early stopping needs validation data");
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
void warn_if_idle(const detail::Run& run, const Optimizer& optimizer, const FitOptions& options) {
  const auto warn = [](const auto&... parts) { std::cerr << message("warning: ", parts..., '\n'); };
  const Parameters own = optimizer.state({});
  const auto waiting = std::ranges::find(own, "accumulated", &Parameter::name);  // steps since the weights moved
  if (run.taken == 0) {
    warn(options.checkpoint.string(), ": its run has already ended after ", run.history.epochs(),
         " epochs, so this fit took no step. For a new run, use another checkpoint; to go on, raise the ",
         run.history.epochs() < options.epochs ? "patience" : "epochs");
  } else if (waiting != own.end() && waiting->value().item() >= static_cast<double>(run.taken)) {
    warn("no weight moved: the fit took ", run.taken, " steps, and the optimizer is set to accumulate more");
  } else if (!run.had_rate) {
    warn("no weight moved: the rate was 0 at each of the fit's ", run.taken, " steps");
  }
  if (options.patience && !run.history.best)
    warn("the validation loss was never finite, so there is no best epoch, and the model has the last one's weights");
}

}  // namespace

/// Takes a schedule's factor off an optimizer, however the fit ends.
class detail::ScheduleScope {
 public:
  explicit ScheduleScope(Optimizer optimizer) : optimizer_(std::move(optimizer)) {}
  ScheduleScope(const ScheduleScope&) = delete;
  ScheduleScope& operator=(const ScheduleScope&) = delete;
  ~ScheduleScope() { set(1); }  // NOLINT(bugprone-exception-escape): 1 is valid

  void set(double factor) const { optimizer_.set_rate_factor(factor); }

 private:
  Optimizer optimizer_;
};

class Trainer::Fit {
 public:
  /// Whether any rank was told to stop.
  bool stopped() const {
    return own.team.ranks() == 1 ? own.stopping.load()
                                 : own.team.all_sum(Tensor({}, {own.stopping ? 1 : 0})).item() > 0;
  }

  void save(const detail::Run& run, const std::filesystem::path& path) const {
    if (path.empty() || own.team.rank() > 0 || (run.steps == 0 && run.history.epochs() == 0)) return;
    TensorFile checkpoint = make_checkpoint(own.model, {own.optimizer});
    run.save(checkpoint);
    write_safetensors(path, checkpoint);
  }

  bool shows(const FitOptions& options) const { return options.progress && own.team.rank() == 0; }

  void resume(detail::Run& run, const Dataset& data, const FitOptions& options, Line line) const {
    if (!detail::resume(run, own.model, own.optimizer, data, options, line) || !shows(options)) return;
    std::cerr << options.checkpoint.string() << ": resuming with " << run.history.epochs() << " of " << options.epochs
              << " epochs done, and with its rate of " << own.optimizer.rate() << '\n';
  }

  /// The rest of the run's current epoch. Returns whether it came to the end.
  bool run_epoch(detail::Run& run, const Dataset& data, const FitOptions& options, const detail::ScheduleScope& factor,
                 Line line) {
    const Index epoch = run.history.epochs();
    const Stream stream = Stream(own.seed).fork("feed").fork(run.earlier_epochs + epoch);
    const auto batches = own.batches_of(
        data, options.batch, {.seed = options.shuffle ? std::optional(stream.fork("order").bits(0)) : std::nullopt});
    if (own.training_stream && run.steps == 0) own.training_stream->reset();
    const Index steps = std::ssize(batches);
    detail::Progress progress(message("epoch ", epoch + 1, "/", options.epochs), steps, run.steps, shows(options));
    double last_factor = 1;
    while (run.steps < steps) {
      if (stopped()) return false;
      const Index number = epoch * steps + run.steps;
      if (options.schedule) factor.set(last_factor = options.schedule(number, options.epochs * steps));
      const Dataset batch = data.select(batches[run.steps]);
      const double loss = trainer.step(augmented(batch, options, stream.bits(run.steps)), line);
      run.loss_sum += loss * static_cast<double>(batch.size());
      run.samples += batch.size();
      ++run.taken;
      run.had_rate = run.had_rate || own.optimizer.rate() * last_factor > 0;
      own.epochs_done = run.earlier_epochs + epoch + 1;
      progress.update(++run.steps, batch.size(), run.loss_sum / static_cast<double>(run.samples));
      if (options.after_step) options.after_step(number, loss);
    }
    const Metrics validation =
        options.validation ? trainer.evaluate(*options.validation, options.batch, line) : Metrics();
    progress.report_validation(validation.all);
    const bool improved = run.end_epoch(own.optimizer.rate() * last_factor, validation.all);
    if (improved && (options.patience || !options.checkpoint.empty())) run.best = weights_of(own.model);
    return true;
  }

  Trainer& trainer;
  Data& own;
};

History Trainer::fit(const Dataset& data, const FitOptions& options, Line line) {
  Data& own = *data_;
  Fit fit{*this, own};
  own.stopping = false;
  check(options, std::ssize(make_batches(data.size(), options.batch)));
  if (own.training_stream) {
    require(!options.shuffle, "a stream's batches must stay in order: set .shuffle = false");
    require(options.checkpoint.empty() || own.team.ranks() == 1,
            "a checkpoint cannot hold the streams of several ranks");
    own.require_full_batches(data.size(), options.batch);
    own.require_full_batches(options.validation ? options.validation->size() : 0, options.batch);
  }
  detail::Run run{{data.size(), options.batch, own.seed, options.shuffle}, own.epochs_done};
  run.stream = own.training_stream;
  own.team.require_same(
      message(data.size(), " ", options.batch, " ", options.epochs, options.shuffle, options.validation.has_value()),
      "data or options");
  fit.resume(run, data, options, line);
  own.team.require_same(message(run.history.epochs(), " ", run.steps), "checkpoints: all must see the same file");
  const detail::ScheduleScope factor(own.optimizer);

  const bool kept_last = std::exchange(run.keeps_last, !options.patience);
  if (run.finished(options) && kept_last != run.keeps_last && !run.best.tensors.empty())
    fit.save(run, options.checkpoint);  // so that load_weights gives what this fit does
  while (!run.finished(options) && !fit.stopped()) {
    if (fit.run_epoch(run, data, options, factor, line) && options.after_epoch) options.after_epoch(run.history);
    fit.save(run, options.checkpoint);
  }
  own.epochs_done = std::max(own.epochs_done, run.earlier_epochs + run.history.epochs());
  if (run.finished(options) && own.team.rank() == 0) warn_if_idle(run, own.optimizer, options);
  if (options.patience && !run.best.tensors.empty()) load_weights(own.model, run.best);
  return run.history;
}

}  // namespace cotan
