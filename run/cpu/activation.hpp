// Softmax along the last axis, alone, in attention or in the cross-entropy.
#pragma once

#include <cotan/run/cpu/isa.hpp>
#include <cotan/run/cpu/parallel.hpp>

namespace cotan::cpu {

/// `to` may be `from`.
template <Isa, class T>
void softmax_rows(const T* from, Index rows, Index columns, bool logarithm, T* to);

/// Turns the gradient of y = softmax(x * scale) into that of x.
template <Isa, class T>
void softmax_gradient_rows(const T* y, Index rows, Index columns, T scale, T* gradient);

/// Each row's loss, and its gradient in the logits.
template <Isa, class T>
void cross_entropy_rows(const T* logits, const Index* labels, Index rows, Index columns, T* losses, T* gradient);

/// For rows with an exponential in each element.
inline Split split_rows_of(const Type& x, const Device& device) {
  return {x.size() / x.shape.back(), 4 * x.size() / elements_per_thread, device};
}

inline Kernel prepare_softmax(Preparation& node, bool logarithm) {
  node.in_place = 1;
  const Type& x = node.inputs[0];
  return on_float(x.dtype, [&]<class T>(T) -> Kernel {
    return [logarithm, columns = x.shape.back(), split = split_rows_of(x, node.device),
            rows = on_isa(node.device.isa, [](auto isa) { return &softmax_rows<isa, T>; })](const Call& call) {
      split.run([&](Index first, Index last, Index) {
        rows(call.in<T>(0) + first * columns, last - first, columns, logarithm, call.out<T>() + first * columns);
      });
    };
  });
}

}  // namespace cotan::cpu
