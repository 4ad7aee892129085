// Norms that take their statistics from one sample, and so keep no state.
#pragma once

#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/window.hpp>

namespace cotan {

struct SampleNormOptions {
  /// γ and β, of the data's dtype or, with f16 or bf16 data, f32. Each may be left out.
  Var scale{};
  Var shift{};
  Term epsilon = 1e-5;
};

/// Normalizes over this many of the last axes. The scale and the shift have their shape.
Var layer_norm(const Operand& x, int last_axes = 1, const SampleNormOptions& options = {});

/// The same without centring: x / sqrt(mean(x^2) + epsilon).
Var rms_norm(const Operand& x, int last_axes = 1, const SampleNormOptions& options = {});

/// Normalizes each of `groups` groups of consecutive channels. The scale and the shift have one entry a channel.
Var group_norm(const Operand& x, Index groups, const SampleNormOptions& options = {},
               Layout layout = Layout::channels_first);

/// Group norm with one channel a group.
Var instance_norm(const Operand& x, const SampleNormOptions& options = {}, Layout layout = Layout::channels_first);

}  // namespace cotan
