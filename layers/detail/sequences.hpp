// What the layers for sequences share, with each other and with ONNX's recurrent operators.
#pragma once

#include <cotan/ops/logic.hpp>
#include <cotan/ops/scan.hpp>

namespace cotan::detail_ {

/// Floats [samples, steps, width], as against lengths and masks.
inline bool is_sequence(const Var& x) { return x.rank() == 3 && is_floating(x.dtype()); }

/// Runs a cell over x[steps, samples, features]. It gives the new states, of which the first is also the step's output.
/// Where `is_real`[steps, samples, 1] is there and false, the states stand still. The cell gets this step's part of
/// that after its input.
inline Scanned scan_cell(const std::function<Vars(const Vars& slices, const Vars& states)>& cell, const Vars& initial,
                         const Var& x, const Var& is_real, const ScanOptions& options) {
  const auto body = [&](const Vars& states, const Vars& slices) {
    Vars next = cell(slices, states);
    for (std::size_t i = 0; is_real.has_value() && i < next.size(); ++i) next[i] = where(slices[1], next[i], states[i]);
    return Scanned{next, {next[0]}};
  };
  return scan(body, initial, is_real.has_value() ? Vars{x, is_real} : Vars{x}, options);
}

}  // namespace cotan::detail_
