// Convolution kernels, on channels-last images x and y and weights w[outputs, window..., inputs / groups].
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/window.hpp>

namespace cotan::detail_ {
struct StepPreparation;
}

namespace cotan::cpu {

using detail_::ConvolutionSizes;
using detail_::Unknown;

enum class Algorithm : std::uint8_t { direct, planar, winograd };

/// It depends on the sizes and the device's settings alone, so runs repeat.
Algorithm algorithm_for(const ConvolutionSizes& sizes, DType dtype, const Device& device);

/// If the weights are an input, they may be `packed` already.
Kernel prepare_convolution(detail_::StepPreparation& node, const ConvolutionSizes& sizes, Algorithm algorithm,
                           bool packed);

/// The weights as an algorithm reads them, which is the same for any batch. No operand is empty.
Type packed_filters_type(const ConvolutionSizes& sizes, Algorithm algorithm, DType dtype, Isa isa);
Kernel prepare_pack_filters(Preparation& node, const ConvolutionSizes& sizes, Algorithm algorithm);

}  // namespace cotan::cpu
