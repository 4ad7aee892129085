// Attention, one head and a few queries at a time. The gradient computes their weights again.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/random.hpp>

namespace cotan::cpu {

/// Inputs: the query, the key and the value, each [samples, steps, heads * features]; a mask with four axes, if
/// `masked`; the state of the draws, if `dropout` is not 0; and for the gradient, that of the output.
struct AttentionSettings {
  Index heads;
  double scale;
  bool causal;
  Index window;
  bool masked;
  double dropout;
  detail::Placement placement;

  bool operator==(const AttentionSettings&) const = default;
};

/// The gradient has three outputs.
Kernel prepare_attention(Preparation& node, const AttentionSettings& settings, bool gradient);

}  // namespace cotan::cpu
