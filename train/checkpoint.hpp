// Everything that a training run needs to go on bit for bit, as a safetensors file. A trainer does this by itself when
// it is given a `checkpoint` path; these functions serve loops that are written by hand. docs/files.md gives the
// format.
#pragma once

#include <cotan/io/weights.hpp>
#include <cotan/layers/lambda.hpp>
#include <cotan/train/optimizer.hpp>

namespace cotan {

/// Parameters, running state, random counters, switches, and each optimizer's rate and state. Tensors and metadata of
/// the caller's own, such as a step count, may be added under other names.
TensorFile make_checkpoint(const Layer& model, const std::vector<Optimizer>& optimizers);

/// Works before the model has its shapes too. A checkpoint that does not fit is an error, and then nothing has changed.
/// Unlike a fit, it restores the rate and what is frozen whatever they were, and compares no code and no data.
void restore_checkpoint(const Layer& model, const std::vector<Optimizer>& optimizers, const TensorFile& checkpoint);

/// The same for several models, and parameters and random streams that belong to none:
/// `make_checkpoint({{"actor", actor}, {"critic", critic}}, {adam, other_adam})`. `load_weights` reads one model from
/// such a file with the `prefix` "actor.".
inline TensorFile make_checkpoint(const NamedParts& parts, const std::vector<Optimizer>& optimizers) {
  return make_checkpoint(detail_::holder_of(parts), optimizers);
}
inline void restore_checkpoint(const NamedParts& parts, const std::vector<Optimizer>& optimizers,
                               const TensorFile& checkpoint) {
  restore_checkpoint(detail_::holder_of(parts), optimizers, checkpoint);
}

}  // namespace cotan
