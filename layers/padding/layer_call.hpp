// What a call of a layer does about padding. docs/sequences.md gives the rules.
#pragma once

#include <cotan/layers/layer.hpp>

namespace cotan::detail_ {

/// Whether the second may be the lengths of the first, by their types.
inline bool may_be_lengths(const Var& x, const Var& lengths) {
  return x.has_value() && lengths.has_value() && x.rank() >= 2 && lengths.type() == Type{DType::i64, {x.size(0)}};
}

/// Whether x is known to be lengths, or to be made of them alone, as a mask is.
bool describes_padding(const Var& x);

/// Calls a layer's `forward`. It is masked if its inputs are padded and it does not get their lengths. One that cannot
/// take the lengths that it is given is called without them, and masked.
Vars call_with_padding(const Layer& layer, bool declares_lengths, const Function& forward, const Vars& inputs);

/// Whether a function of x and of integers for each sample runs without giving any layer lengths. One that holds a
/// recurrent layer may take classes, say.
bool passes_no_lengths(const Function& function, const Vars& pair);

/// What a whole model gives. Where its last layer knew nothing of the padding, that is made zeros.
Vars cleared_of_padding(const Vars& inputs, Vars outputs);

/// The lengths for a layer that takes them after x, which stems from `first`[samples, steps, ...] with these `lengths`.
Var lengths_for(const Var& x, const Var& first, const Var& lengths);

/// x, known to have these lengths along axis 1.
Var with_lengths(const Var& x, const Var& lengths);

}  // namespace cotan::detail_
