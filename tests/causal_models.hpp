// Seeded random models on [samples, steps, 4], for the tests of streams.
#pragma once

#include "support.hpp"

struct RandomStream {
  Layer model;
  /// Whether each part of it is causal. If not, the whole may still be, as when a delay follows a look ahead.
  bool is_causal;
  /// What the steps of a block must be a multiple of.
  Index stride;
  std::string description;
};

RandomStream random_stream(std::uint64_t seed);

/// The outputs for x, which is fed along `axis` in blocks of these sizes in turn.
Tensor in_blocks(Predictor& predictor, const Tensor& x, const std::vector<Index>& sizes, Index axis = 1);

inline PredictorOptions streaming(Index longest = 1024) {
  return {.device = all_devices().back(), .stream = true, .longest_stream = longest};
}

inline Layer causal_conv(Index dilation, Index stride = 1) {
  return Conv1d(8, {.stride = stride, .dilation = dilation, .layout = Layout::channels_last, .causal = true});
}
