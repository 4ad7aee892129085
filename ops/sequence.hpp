// Lengths and positions. A batch of sequences is [samples, steps, ...], with each one padded at its end, and their
// lengths are i64[samples].
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// bool[samples, steps], true where a step is not padding. A length outside 0 to `steps` is an error when it runs.
Var sequence_mask(const Operand& lengths, Index steps);

/// x with zeros for its padding, whatever that held. The padding gets a gradient of zero.
Var zero_padding(const Operand& x, const Operand& lengths);

/// i64[steps]: the numbers of the steps of x, from 0. In a stream they go on from the block before.
Var positions_of(const Operand& x);

/// [steps, width]. Features 2i and 2i + 1 are the sine and the cosine of position / base^(2i / width).
Var sinusoids(const Operand& positions, Index width, DType dtype = DType::f32, double base = 10'000);

struct RotaryOptions {
  /// The last axis falls into so many heads, which all turn alike.
  Index heads = 1;
  double base = 10'000;
  /// Whether a pair is features 2i and 2i + 1 of a head, rather than i and i + half.
  bool interleaved = false;
};

/// Turns pair i of each head of x[..., steps, features] by the angle position / base^(2i / the head's features). The
/// product of a turned query and a turned key then depends on their distance, and not on where they are.
Var rotary(const Operand& x, const Operand& positions, const RotaryOptions& options = {});

}  // namespace cotan
