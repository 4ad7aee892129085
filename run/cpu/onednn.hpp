// Large f32 products from oneDNN, on the calling thread alone. There is none if oneDNN is not in the build or is
// switched off.
#pragma once

#include <cotan/run/cpu/matmul.hpp>

namespace cotan::cpu::onednn {

#ifdef COTAN_WITH_ONEDNN
Gemm<float> gemm(const Device& device, const Product<float>& sizes);
#else
inline Gemm<float> gemm(const Device&, const Product<float>&) { return nullptr; }
#endif

}  // namespace cotan::cpu::onednn
