// A choice that is not taken passes no derivative. Its gradient is zero, but the chain rule would go on to multiply
// that zero by slopes which may be infinite or NaN just there, as in where(x > 0, log(x), 0). So the mask that made the
// zero moves past each such factor. A zero that is only a value has no mask, and a true singularity still gives NaN.
#pragma once

#include <cotan/ops/nodes/elementwise.hpp>

namespace cotan::detail_ {

/// The gradients of a map's inputs, which are zero wherever a mask has stopped dy.
Vars masked_gradients(const Map& map, const Adjoint& adjoint);

/// A gradient that a `bprop` has returned. If it is dy times some factors, it is zero wherever a mask has stopped dy.
Var masked_again(const Var& gradient, const Adjoint& adjoint);

/// For an op that keeps the matrices of a batch apart: a gradient with such a batch, and zeros in each matrix that no
/// element of dy reaches. The output's first `batch_axes` are the batch.
Var masked_matrices(const Var& gradient, const Adjoint& adjoint, int batch_axes);

}  // namespace cotan::detail_
