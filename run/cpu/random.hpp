// The kernel of random draws.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/random.hpp>

namespace cotan::cpu {

/// The input is a Random's state.
template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& draw, detail::Placement place);

}  // namespace cotan::cpu
