// The kernel of random draws.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/random.hpp>
#include <cotan/run/cpu/isa.hpp>

namespace cotan::cpu {

/// So many consecutive draws.
template <Isa, class Distribution>
void draw_some(Distribution draw, Stream stream, Index first, Index count, double* values);

/// The input is a Random's state.
template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& draw, detail::Placement place);

}  // namespace cotan::cpu
