// f32 kernels from oneDNN, each of which runs on the calling thread alone. A function returns none where cotan's own
// should run instead: if oneDNN is not in the build or is switched off, gets the case wrong, or has nothing for it but
// its very slow reference code.
#pragma once

#include <cotan/ops/cpu/convolution.hpp>
#include <cotan/ops/cpu/matmul.hpp>

namespace cotan::cpu::onednn {

#ifdef COTAN_WITH_ONEDNN
Gemm<float> gemm(const Device& device, const Product<float>& sizes);
std::optional<Kernel> prepare_convolution(Preparation& node, const ConvolutionSizes& sizes);
#else
inline Gemm<float> gemm(const Device&, const Product<float>&) { return nullptr; }
inline std::optional<Kernel> prepare_convolution(Preparation&, const ConvolutionSizes&) { return {}; }
#endif

}  // namespace cotan::cpu::onednn
