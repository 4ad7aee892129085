// A trainer's programs and state. trainer.cpp has its steps and evaluations, and fit.cpp its epochs.
#pragma once

#include <atomic>
#include <cotan/engine/counter.hpp>
#include <cotan/run/targets.hpp>
#include <cotan/train/detail/cutting.hpp>
#include <cotan/train/detail/objective.hpp>
#include <cotan/train/detail/optimizer.hpp>
#include <cotan/train/detail/programs.hpp>
#include <cotan/train/detail/sketch.hpp>
#include <cotan/train/trainer.hpp>

namespace cotan::detail_ {

struct TrainerData {
  TrainerData(Layer given_model, Loss loss, Optimizer given_optimizer, const TrainerOptions& options);

  /// Finds or compiles one of the programs for this rank's part of a batch, and gives it that part.
  Programs::Entry& load(Programs& programs, const Dataset& batch, Line line);
  /// One training step. Returns its loss.
  double step(const Dataset& batch, Line line);

  /// Starts a training step and does not wait for it, if that is safe: a GPU stops a program at its first bad step, so
  /// steps may queue up for as long as they are all of one program and nothing else depends on them. The GPU adds their
  /// losses, times their samples, to `loss_sum`, which is out of date until `catch_up`.
  bool queue_step(const Dataset& batch, double& loss_sum, Line line);
  /// Waits for the queued steps, and throws the error of a bad one.
  void catch_up();
  Vars training_loss(const Vars& batch);

  /// With `averages_sums` and a summed loss, each value is the mean of the batches'.
  Metrics evaluate(const BatchSource& source, Line line, bool averages_sums = false);
  /// One pass of an evaluation.
  void for_each_batch(const BatchSource& source, const std::function<bool(const Dataset&)>& visit);
  /// Applies a metric to the model's outputs for all samples. It is empty if the batches cannot be joined, or take too
  /// much memory.
  std::function<double(const Metric&)> on_all_outputs(const BatchSource& source, Index samples, SameWeights& same,
                                                      Line line);

  /// A data set's batches. A stream keeps the order of its samples, whatever their lengths.
  BatchSource source_of(const Dataset& data, Index size, bool shuffle, bool join_single) const;
  /// Into what batches a data set may be cut for an evaluation.
  Cut cut_for_evaluation(const Dataset& data, Index batch, Line line);
  BatchSource source_of(const Dataset& data, const Cut& cut) const {
    return source_of(data, cut.batch, /*shuffle=*/false, cut.join_single);
  }

  /// For all that writes the model. See `turn` and `running`.
  auto alone() { return std::scoped_lock(turn, running); }

  Layer model;
  Optimizer optimizer;
  Team team;
  std::optional<WeightAverage> average;
  std::uint64_t seed;
  Stream evaluation_seeds = Stream(seed).fork("evaluation");
  Objective objective;
  Compilation compiling;
  Index kept;
  std::optional<StreamState> training_stream, evaluation_stream;
  Predictor predictor;
  Cutter cutter{
      model, seed, {.device = compiling.device, .max_arena_bytes = compiling.max_arena_bytes}, /*merges_totals=*/true};
  bool may_queue = compiling.device.cuda && team.ranks() == 1 && !average;
  Parameter queued_loss_sum = Parameter(zeros({}, DType::f64), Role::setting).named("loss_sum");
  double* awaited_loss_sum = nullptr;  // while there are queued steps
  Programs training{Phase::train,
                    {.seed = seed, .stream = training_stream},
                    [this](const Vars& batch) { return training_loss(batch); },
                    [this](const Vars& loss) { return minimize(optimizer, loss, model.parameters(), compiling); },
                    kept};
  Programs evaluating{Phase::inference,
                      {.seed = seed, .stream = evaluation_stream},
                      [this](const Vars& batch) { return objective.evaluation_outputs(batch); },
                      [this](const Vars& values) { return compile_step(values, compiling, {}); },
                      kept};
  Programs collecting{Phase::inference,
                      {.seed = seed, .stream = evaluation_stream},
                      [this](const Vars& inputs) {
                        Vars outputs = call_on_batch(model, inputs, objective.roles);
                        append_lengths(outputs);
                        return outputs;
                      },
                      [this](const Vars& outputs) { return compile_step(outputs, compiling, {}); },
                      kept};
  Index epochs_done = 0;
  Sketches left_by_failure;      // the values after a fit that failed, which are ahead of its checkpoint
  bool ranks_are_equal = false;  // whether they have all been given rank 0's model
  std::atomic<bool> stopping = false;
  /// Threads hold `running` for a batch or a prediction, `turn` for a step or a whole evaluation, and `fitting` for a
  /// fit. So a source may predict on its own thread during an evaluation, and a fit's callbacks may wait for other
  /// threads.
  std::recursive_mutex fitting, turn, running;
};

}  // namespace cotan::detail_
