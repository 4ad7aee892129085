// What differentiation asks of ops/gradient/masks.cpp, which knows the ops.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail {

/// A gradient that a `bprop` has returned. If it is dy times some factors, it is zero wherever a mask has stopped dy.
Var masked_again(const Var& gradient, const Adjoint& adjoint);

}  // namespace cotan::detail
