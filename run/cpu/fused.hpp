// The kernel of a fused step: a loop, or a product, a convolution or a norm with a loop as its epilogue.
#pragma once

#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/compiler/target.hpp>

namespace cotan::cpu {

Kernel prepare_fused(const detail_::Fused& op, detail_::StepPreparation& node);

}  // namespace cotan::cpu
