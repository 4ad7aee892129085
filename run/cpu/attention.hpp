// Attention, one head and a few queries at a time. The gradient computes their weights again.
#pragma once

#include <cotan/ops/nodes/attention.hpp>

namespace cotan::cpu {

using detail::AttentionSettings;

/// The gradient has three outputs.
Kernel prepare_attention(Preparation& node, const AttentionSettings& settings, bool gradient);

}  // namespace cotan::cpu
