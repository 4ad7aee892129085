// Fourier transforms of real signals along the last axis, of any length and in n log n. The axes before it are a batch.
// A complex number is a last axis of size 2: its real part, and its imaginary part.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// [..., n / 2 + 1, 2], as NumPy's: bin k is the sum of x[t] e^(-2 pi i k t / n).
Var rfft(const Operand& x);

/// The signal of n samples that has this spectrum. As in NumPy, bins past n / 2 are dropped, missing ones are zeros,
/// and the imaginary parts of the first bin and of that at n / 2 are not read.
Var irfft(const Operand& spectrum, Index n);

/// The periodic Hann window, which is PyTorch's default.
Var hann_window(const Graph& graph, Index size, DType dtype = DType::f32, Line line = Line::current());

/// The defaults are PyTorch's.
struct StftOptions {
  /// How far the frames are apart: a quarter of their size otherwise.
  std::optional<Index> hop{};
  /// Multiplies each frame: ones otherwise. A shorter one is centred, with zeros round it.
  Var window{};
  /// Whether frame i is centred at sample i * hop, with the signal reflected at its ends. Otherwise it starts there.
  bool center = true;
  /// Whether the result is divided by the root of `size`.
  bool normalized = false;
};

/// [..., size / 2 + 1, frames, 2]: the `rfft` of each frame of `size` samples.
Var stft(const Operand& x, Index size, const StftOptions& options = {});

/// A frame's size, the hop, and the size of its Hann window.
struct StftResolution {
  Index size, hop, window;
};

/// The defaults are auraloss's.
struct StftLossOptions {
  std::vector<StftResolution> resolutions{{1024, 120, 600}, {2048, 240, 1200}, {512, 50, 240}};
  /// Where the samples are.
  Index axis = -1;
  /// The least squared magnitude. Anything quieter counts as this, which keeps the gradient finite on silence.
  double floor = 1e-8;
};

/// The multi-resolution STFT loss of Yamamoto, Song and Kim (2020). With p and t the magnitudes of all the batch's
/// bins, it is |p - t| / |t| + mean(abs(log p - log t)), averaged over the resolutions. |.| is the Euclidean length.
Var stft_loss(const Operand& prediction, const Operand& target, const StftLossOptions& options = {});

}  // namespace cotan
