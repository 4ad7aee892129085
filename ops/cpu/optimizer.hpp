// The sweeps that optimizers make over their weights, in place. Each covers the elements from `first` to `last`.
#pragma once

#include <cotan/ops/cpu/isa.hpp>
#include <cotan/ops/cpu/parallel.hpp>
#include <cotan/ops/math/optimizer.hpp>

namespace cotan::cpu {

/// Whether each value times `scale` is finite.
template <Isa, class T>
bool all_finite(const T* values, T scale, Index first, Index last);

template <Isa, class T, class Step>
void take_step(Step step, functors::Trained<T> tensors, Index first, Index last);

/// Throws unless the node's first input times its second, a scalar, is finite. `explain` gives the message, from
/// whether the input itself is.
inline Kernel prepare_require_finite(Preparation& node, const std::function<std::string(bool)>& explain) {
  const Index size = node.inputs[0].size();
  const Split split(size, size / elements_per_thread, node.device);
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, check = on_isa(node.device.isa, [](auto isa) { return &all_finite<isa, T>; }),
            scratch = node.reserve<bool>(split.parts())](const Call& call) {
      bool* finite = call.scratch<bool>(scratch);
      split.run([&](Index first, Index last, Index part) {
        finite[part] = check(call.in<T>(0), *call.in<T>(1), first, last);
      });
      if (std::count(finite, finite + split.parts(), false) > 0) fail(explain(check(call.in<T>(0), 1, 0, size)));
    };
  });
}

template <class Step>
Kernel prepare_step(const Preparation& node, const Step& step) {
  const Index size = node.outputs[0].size();
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [step, sweep = on_isa(node.device.isa, [](auto isa) { return &take_step<isa, T, Step>; }),
            outputs = node.outputs.size(),
            split = Split(size, size / elements_per_thread, node.device)](const Call& call) {
      const Step now = step.at(*call.in<double>(0), outputs > 3 ? ++*call.out<Index>(3) : 0);
      const auto tensors = functors::Trained<T>::of(call, outputs);
      split.run([&](Index first, Index last, Index) { sweep(now, tensors, first, last); });
    };
  });
}

}  // namespace cotan::cpu
