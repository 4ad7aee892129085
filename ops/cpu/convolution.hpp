// Convolution kernels, on channels-last images x and y and weights w[outputs, window..., inputs / groups].
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/window.hpp>

namespace cotan::cpu {

using detail::ConvolutionSizes;
using detail::Unknown;

Kernel prepare_convolution(Preparation& node, const ConvolutionSizes& sizes);

/// On one thread, as matrix products. No operand is empty.
Kernel prepare_patch_convolution(Preparation& node, const ConvolutionSizes& sizes);

}  // namespace cotan::cpu
