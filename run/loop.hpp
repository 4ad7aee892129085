// The kernel of an op that is a Loop, on either device.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/loop.hpp>

namespace cotan::detail {

Kernel prepare_loop(Preparation& node, const Loop& loop);

/// Fills the node's output from its input.
Kernel prepare_strided_copy(Preparation& node, const Access& from);

/// Reduces the node's input along the axes where its output has size 1. It is for the CPU alone.
Kernel prepare_reduction(Preparation& node, Loop::Combine combine);

/// Tells the node which of its outputs may overwrite which of its inputs.
void allow_overwriting(Preparation& node, const Loop& loop);

}  // namespace cotan::detail
