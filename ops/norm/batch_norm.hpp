// Plain batch norm as one op in each direction. Each runs two of the four passes with the per-channel algebra between
// them, and lowers to the same passes as graph nodes. Per-channel values are f64, with the reduced axes kept as 1.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan::detail {

/// A GPU runs the lowering, or else with this cuDNN, which takes epsilon as a number.
using CudnnEpsilon = std::optional<double>;

/// Returns y, the mean, the biased variance and the inverse standard deviation, all differentiable. Its `setup`
/// infers the shape of the last three, and of `scale` and `shift`, from x and the reduced axes.
Vars fused_batch_norm(const Var& x, const Axes& reduced, const Var& scale, const Var& shift, const Var& epsilon,
                      CudnnEpsilon cudnn = {});

/// Returns the gradients of x, the scale and the shift.
Vars fused_batch_norm_gradient(const Var& dy, const Var& x, const Var& scale, const Var& mean, const Var& inverse_std,
                               CudnnEpsilon cudnn = {});

bool is_fused_batch_norm(const OpPtr& op);

}  // namespace cotan::detail
