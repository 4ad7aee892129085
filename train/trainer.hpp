// The short way to train. A trainer builds and compiles graphs as it needs them, and keeps a program for each
// shape of batch, so a short last batch just works. Freezing a layer takes effect at its next step.
//
// Several threads may call one trainer. Its steps, evaluations and predictions take turns, so each sees the weights of
// one step. A second fit at the same time is an error.
#pragma once

#include <cotan/train/average.hpp>
#include <cotan/train/history.hpp>
#include <cotan/train/metrics.hpp>
#include <cotan/train/optimizer.hpp>
#include <cotan/train/schedule.hpp>
#include <cotan/train/source.hpp>
#include <cotan/train/team.hpp>

namespace cotan {

namespace detail_ {
struct TrainerData;
}

struct TrainerOptions {
  /// Decides the initial parameters, the random draws and the shuffling.
  std::uint64_t seed = 0;
  Device device{};
  /// What evaluation measures, beside the loss and the accuracy.
  std::vector<Metric> metrics{};
  DebugOptions debug{};
  /// Every rank gives the trainer the same data and whole batches, and trains on its part. The seed and the first
  /// values of the model are rank 0's, and only that rank shows progress and saves checkpoints.
  Team team{};
  /// See CompileOptions.
  Unreached unreached = Unreached::error;
  Index max_arena_bytes = CompileOptions().max_arena_bytes;
  /// Each batch shape has a program, and so many of the latest are kept, for training and again for evaluation: with
  /// -1, as many as fit in 256 MiB. They share one arena, which does not count towards that.
  Index kept_programs = -1;
  /// Each batch goes on where the last one ended, sample by sample, as in PredictorOptions: a long sequence is trained
  /// in chunks, with the state carried over and the gradient cut between them. Each epoch and each evaluation starts a
  /// stream, and `predict` takes whole sequences. The batches must be in order and of one size.
  bool stream = false;
  Index longest_stream = 1024;
  /// An average of this model, which is then updated after each step, and is part of a fit's checkpoint.
  std::optional<WeightAverage> average{};
  /// See PredictorOptions.
  std::optional<Index> stream_axis{};
};

struct FitOptions {
  Index epochs = 1;
  Index batch = 32;
  /// Scales the optimizer's rate during this fit.
  Schedule schedule{};
  bool shuffle = true;
  /// Changes each training batch. With randomness from `seed` alone, runs repeat and resume exactly.
  std::function<Dataset(const Dataset& batch, std::uint64_t seed)> augment{};
  /// Evaluated after each epoch, in batches of the same size.
  std::optional<Dataset> validation{};
  /// Early stopping: the fit ends once this many epochs in a row have not lowered the validation loss. However many
  /// it ran, the model then gets the parameters and the state of its best epoch back.
  std::optional<Index> patience{};
  /// Steps are counted from 0 over the whole fit.
  std::function<void(Index step, double loss)> after_step{};
  std::function<void(const History& so_far)> after_epoch{};
  /// The fit goes on from this file if it exists, and saves to it after each epoch and when it is stopped. A
  /// file from a program with another model, loss, optimizer or data set is an error: docs/files.md has the limits.
  std::filesystem::path checkpoint{};
  /// Whether progress goes to standard error.
  bool progress = true;
  /// Instead of `validation`.
  std::optional<BatchSource> validation_source{};
};

class Trainer {
 public:
  Trainer(Layer model, Loss loss, Optimizer optimizer, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// After an error the model is as the last good step left it. A fit that moves no weight says why on standard error.
  History fit(const Dataset& data, const FitOptions& options = {}, Line line = Line::current());
  /// A source decides its batches' sizes and order itself, whatever `batch` and `shuffle` say.
  History fit(const BatchSource& source, const FitOptions& options = {}, Line line = Line::current());
  /// Ends the running fit after its current step. It may be called from a callback, another thread or a signal handler.
  void stop() const;

  /// One training step on one batch. Returns its loss.
  double step(const Dataset& batch, Line line = Line::current());
  /// With the option `stream`, has the next step start a new one.
  void reset_stream();

  /// In the inference phase, `batch` samples at a time unless the model mixes them. Each value is what the whole set
  /// would give as one batch. One that takes only one batch size, or compares pairs of samples, is averaged over the
  /// batches. So is one that needs all outputs at once, if those exceed 1 GiB or differ in shape: see docs/training.md.
  Metrics evaluate(const Dataset& data, Index batch = 256, Line line = Line::current());
  /// It is read again for a metric that needs all outputs, or one total before another, as a variance needs the mean.
  Metrics evaluate(const BatchSource& source, Line line = Line::current());
  /// For several inputs or outputs, or a real-time loop, there is Predictor.
  Tensor predict(const Tensor& input, Line line = Line::current());

  /// The program of the last training step, to ask for its `profile` or its `arena_bytes`. It is valid until the next
  /// step.
  const Program& program() const;

 private:
  std::unique_ptr<detail_::TrainerData> data_;
};

}  // namespace cotan
