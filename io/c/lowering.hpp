// The rule that leaves only what the printer knows: what fuses into loops, scans, and the ops of ops.hpp.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail {
struct Convolution;
struct Pooling;
}  // namespace cotan::detail

namespace cotan::c {

extern const Rewrite lower_for_c;

/// On channels-last images. The padding is written out first, so that no loop has to test for it.
Var lower_convolution(const detail::Convolution& op, const Vars& inputs, const Type& result);
Var lower_pooling(const detail::Pooling& op, const Vars& inputs);

}  // namespace cotan::c
