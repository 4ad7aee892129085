// How far one fit has come: what a checkpoint holds beyond the model and the optimizer.
#pragma once

#include <cotan/io/safetensors.hpp>
#include <cotan/train/trainer.hpp>

namespace cotan::detail_ {

struct FitState {
  /// What decides the batches. A run that resumes must agree on it.
  struct Batching {
    /// In the place of the batch size. `samples` then counts the batches.
    static constexpr Index of_source = 0;

    Index samples, batch;
    std::uint64_t seed;
    bool shuffle;
  } batching;
  /// How many epochs the trainer had begun before, so that a second fit shuffles anew.
  Index earlier_epochs = 0;
  /// How many steps and samples the current epoch has had.
  Index steps = 0;
  Index samples = 0;
  /// The losses of its steps. One that is a mean counts as often as its batch has samples.
  double loss_sum = 0;
  /// Whether a summed loss is added up over the batches. A run from release 1.0 or 1.1 goes on averaging it, or its
  /// epochs could not be compared.
  bool adds_sums = true;

  History history{};
  /// The weights of the best epoch, and whether the fit ends with the last epoch's all the same. A checkpoint has them
  /// in any case, since the fit that goes on from it may stop early.
  TensorFile best{};
  bool keeps_last = false;
  /// What was overwritten by applying the gradients that were left after the last epoch, under its names in a
  /// checkpoint.
  TensorFile before_flush{};
  /// The trainer's, if it has one. It is stored in the middle of an epoch.
  std::optional<StreamState> stream{};

  /// Not stored: the steps of this call of `fit`, and whether one of them had a rate above 0.
  Index taken = 0;
  bool had_rate = false;

  /// Whether it has had its epochs, or has run out of patience.
  bool finished(const FitOptions& options) const;

  /// Makes a row of the epoch, and starts the next. Returns whether it is the best so far.
  bool end_epoch(double rate, double loss, const std::vector<std::pair<std::string, double>>& validation);

  void save(TensorFile& checkpoint) const;
  void load(const TensorFile& checkpoint);
};

}  // namespace cotan::detail_
