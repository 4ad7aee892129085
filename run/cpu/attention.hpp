// Attention, one head and a few queries at a time. The gradient computes their weights again.
#pragma once

#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::cpu {

using detail_::AttentionSettings;

/// The gradient has three outputs.
Kernel prepare_attention(Preparation& node, const AttentionSettings& settings, bool gradient);

/// It reads only the steps that the histories hold.
Kernel prepare_cached_attention(const detail_::CachedAttention& op, Preparation& node);

}  // namespace cotan::cpu
