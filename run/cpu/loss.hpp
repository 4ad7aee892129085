// Kernels that read class labels. Each refuses a label outside the classes before it uses any.
#pragma once

#include <cotan/engine/kernel.hpp>

namespace cotan::cpu {

/// From logits and labels: each sample's loss, and its gradient softmax(logits) - one_hot(label).
Kernel prepare_softmax_cross_entropy(const Preparation& node);

Kernel prepare_one_hot(const Preparation& node);

}  // namespace cotan::cpu
