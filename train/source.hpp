// Data that does not fit in memory, or is made on the fly: a function that gives one batch at a time.
#pragma once

#include <cotan/train/dataset.hpp>
#include <functional>

namespace cotan {

struct BatchRequest {
  /// Both count from 0. An evaluation always asks for epoch 0, with the same seeds.
  Index epoch = 0;
  Index number = 0;
  /// For this batch's draws, and for what the batches of an epoch share, such as their order.
  std::uint64_t seed = 0;
  std::uint64_t epoch_seed = 0;
};

struct BatchSource {
  /// In each epoch. Their sizes may differ.
  Index batches = 0;
  /// It is asked for the numbers in rising order, from 0 or from where a fit resumes, and may be asked for one again.
  /// A fit whose checkpoint leaves it no step asks for the first few batches, to see whether the data is the same.
  /// If a batch depends on its request alone, runs repeat and resume exactly. Calls never overlap each other, or a
  /// fit's `after_epoch`. If it throws, a fit saves its checkpoint with all the batches before, and throws that on.
  std::function<Dataset(const BatchRequest&)> make{};
  /// How many batches another thread may have ready. With 0 there is no other thread.
  Index read_ahead = 2;
};

}  // namespace cotan
