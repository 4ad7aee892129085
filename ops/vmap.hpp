// Runs a function that is written for one sample on many, as one computation on whole stacks.
//
//   // the gradient of each sample's loss: one [samples, ...] for each parameter
//   const auto of_sample = [&](Var x, Var y) { return gradients(squared_error(net(x), y), net.parameters()); };
//   const Vars each = vmap(of_sample, {xs, ys});
//
// The function may use any Var from outside, which all samples then share, and may call layers, `scan`, `vmap` and the
// derivatives. It means what a `scan` without carried values does: each sample has random draws of its own, and state
// is updated once for each, in order. An op without a member `batched` runs in a loop over the samples.
#pragma once

#include <cotan/engine/function.hpp>

namespace cotan {

struct VmapOptions {
  /// The axis of each input that counts the samples, and that of each output.
  Index axis = 0;
  /// Whether the function's inputs keep that axis, with size 1, as layers that take a batch need. The outputs still get
  /// a new one.
  bool keep_axis = false;
};

namespace detail_ {
Vars vmap_function(const Function& function, const Vars& inputs, const VmapOptions& options);
}

template <FunctionOfVars F>
Vars vmap(F&& function, const Operands& inputs, const VmapOptions& options = {}) {
  return detail_::vmap_function([&](const Vars& sample) { return detail_::call_with(function, sample); }, inputs,
                                options);
}

}  // namespace cotan
