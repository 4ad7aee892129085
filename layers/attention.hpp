// Multi-head attention and positions, on [samples, steps, width].
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/ops/sequence.hpp>

namespace cotan {

struct MultiheadOptions {
  /// A step sees no later one. With a `window` it sees only so many, itself included, and can stream without end.
  bool causal = false;
  std::optional<Index> window{};
  /// Turns queries and keys by their positions: `.rotary = RotaryOptions()`. The layer fills in the heads.
  std::optional<RotaryOptions> rotary{};
  /// The rate on the attention's weights.
  double dropout = 0;
  bool bias = true;
  /// For keys or values of another width than the queries, as with PyTorch's `kdim` and `vdim`. There are then
  /// `q_proj_weight`, `k_proj_weight` and `v_proj_weight` instead of `in_proj_weight`.
  bool separate_weights = false;
};

/// PyTorch's, with `batch_first=True`: it has `in_proj_weight`, `in_proj_bias`, `out_proj.weight` and `out_proj.bias`.
///
/// It takes x for self-attention, or the queries and a memory, or the queries, the keys and the values. Then may come:
/// - the lengths of the keys, i64[samples]. Their padding changes nothing, even if it is NaN.
/// - a mask, [queries, keys] or [samples, heads, queries, keys], in which any size may be 1. A floating-point one is
///   added to the scores. A boolean one is true where a query *may* see a key, which is the opposite of PyTorch's
///   layer.
struct MultiheadAttention : Layer {
  explicit MultiheadAttention(Index heads, const MultiheadOptions& options = {});
};

/// Adds row t of `weight`[longest, width] to step t.
struct LearnedPositions : Layer {
  explicit LearnedPositions(Index longest);
};

/// Adds `sinusoids` of the positions.
struct SinusoidalPositions : Layer {
  explicit SinusoidalPositions(double base = 10'000);
};

}  // namespace cotan
