// The layers of a transformer, with the formulas and parameter names of PyTorch's under `batch_first=True`. They take
// their width from their first input. Lengths and masks are as for MultiheadAttention, and with lengths the outputs in
// the padding are zeros.
#pragma once

#include <cotan/layers/activations.hpp>
#include <cotan/layers/attention.hpp>
#include <cotan/layers/sample_norm.hpp>

namespace cotan {

struct TransformerOptions {
  /// For the self-attention. See MultiheadOptions.
  bool causal = false;
  std::optional<Index> window{};
  std::optional<RotaryOptions> rotary{};
  double dropout = 0.1;
  /// Each part is x + f(norm(x)), rather than norm(x + f(x)).
  bool norm_first = false;
  /// Whether the linear maps have biases.
  bool bias = true;
  /// Each place gets a clone of these.
  Layer activation = ReLU();
  Layer norm = LayerNorm();
};

/// Self-attention, and then a network with one layer of `hidden` units. It takes x, and then its lengths and a mask, if
/// there are any. It has `self_attn`, `linear1`, `linear2`, `norm1` and `norm2`.
struct TransformerEncoderLayer : Layer {
  TransformerEncoderLayer(Index heads, Index hidden, const TransformerOptions& options = {});
};

/// With attention to a memory in between, which adds `multihead_attn` and `norm3`. It takes x, its lengths and its
/// mask, and then the memory, its lengths and its mask. Only x and the memory must be there.
struct TransformerDecoderLayer : Layer {
  TransformerDecoderLayer(Index heads, Index hidden, const TransformerOptions& options = {});
};

/// PyTorch's TransformerEncoder or TransformerDecoder: `count` clones of a layer, named `layers.0` and so on, and a
/// last `norm`. Each gets the output of the one before, and all the other inputs.
struct TransformerStack : Layer {
  TransformerStack(const Layer& layer, Index count, const Layer& norm = Sequential{});
};

}  // namespace cotan
