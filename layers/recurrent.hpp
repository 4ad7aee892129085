// Recurrent layers, with the formulas, parameter names and layouts of PyTorch's under `batch_first=True`.
//
// They take x[samples, steps, features], and after it, if you like:
// - lengths, i64[samples]. Padding then changes no output, no final state and no gradient, even if it is NaN. The
//   outputs there are zeros, and the reverse direction starts at each sample's true end.
// - the initial state: h, and for an LSTM c, each [layers * directions, samples, width]. It is zeros otherwise. In a
//   stream it serves the first block.
#pragma once

#include <cotan/layers/layer.hpp>

namespace cotan {

enum class RecurrentOutput : std::uint8_t {
  sequence,  ///< [samples, steps, directions * width]
  last,      ///< [samples, directions * width]: the top layer's h after each direction's last step
  all,       ///< the sequence, and then the final state in the form of the initial one. It needs `Layer::call`.
};

struct RecurrentOptions {
  Index layers = 1;
  bool bidirectional = false;
  /// The rate on the outputs of each layer but the last.
  double dropout = 0;
  RecurrentOutput output = RecurrentOutput::sequence;
  /// For the built-in cells.
  bool bias = true;
  /// For an RNN: ReLU instead of tanh.
  bool relu = false;
  /// For an LSTM: h is projected down to this width, as with PyTorch's `proj_size`.
  std::optional<Index> projection{};
  /// For long sequences. See ScanOptions.
  bool recompute = false;
};

// Layer k has `weight_ih_lk`[gates * width, inputs], `weight_hh_lk`, `bias_ih_lk` and `bias_hh_lk`, and in its second
// direction the same with `_reverse`. Below, a is the input's product with its bias, and b that of h.

/// h = tanh(a + b)
struct RNN : Layer {
  explicit RNN(Index width, const RecurrentOptions& options = {});
};

/// r = sigmoid(a0 + b0), z = sigmoid(a1 + b1), and h = z h + (1 - z) tanh(a2 + r b2)
struct GRU : Layer {
  explicit GRU(Index width, const RecurrentOptions& options = {});
};

/// With (i, f, g, o) = a + b: c = sigmoid(f) c + sigmoid(i) tanh(g), and h = sigmoid(o) tanh(c)
struct LSTM : Layer {
  explicit LSTM(Index width, const RecurrentOptions& options = {});
};

/// The same round a cell of your own. It takes one step's input [samples, features] and then the states, each
/// [samples, width] for one of `widths`. It gives the new states, of which the first is also the step's output.
/// The cells are named `cell_l0`, `cell_l0_reverse` and so on. The first is `cell` itself, and the others are clones.
/// A cell that mixes the samples, as batch norm does, counts only those that have not ended.
struct Recurrent : Layer {
  Recurrent(const Layer& cell, const std::vector<Index>& widths, const RecurrentOptions& options = {});
};

}  // namespace cotan
