// Layer, RMS, group and instance norm as layers, with the parameters `weight` and `bias`.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/ops/window.hpp>

namespace cotan {

struct LayerNormOptions {
  /// How many of the last axes are normalized.
  int last_axes = 1;
  double epsilon = 1e-5;
  bool scale = true;
  bool shift = true;
};

struct LayerNorm : Layer {
  explicit LayerNorm(const LayerNormOptions& options = {});
};

struct RMSNormOptions {
  int last_axes = 1;
  /// As in PyTorch, the gap between 1 and the next number otherwise: 1.2e-7, or 2.2e-16 in f64.
  std::optional<double> epsilon{};
  bool scale = true;
};

struct RMSNorm : Layer {
  explicit RMSNorm(const RMSNormOptions& options = {});
};

struct GroupNormOptions {
  double epsilon = 1e-5;
  bool scale = true;
  bool shift = true;
  Layout layout = Layout::channels_first;
};

struct GroupNorm : Layer {
  explicit GroupNorm(Index groups, const GroupNormOptions& options = {});
};

/// Unlike PyTorch's, it has a scale and a shift unless they are switched off.
struct InstanceNorm : Layer {
  explicit InstanceNorm(const GroupNormOptions& options = {});
};

}  // namespace cotan
