// Kernels that pass a value on as it is, once they have checked it or printed it. Each refers to its op, which whoever
// runs a kernel keeps alive.
#pragma once

#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/print.hpp>
#include <iostream>

namespace cotan::cpu {

inline Kernel prepare_guard(const detail_::Guard& op, const Preparation& node) {
  return [&op, bytes = node.inputs[0].bytes(), count = node.inputs[1].size()](const Call& call) {
    require(std::count(call.in<bool>(1), call.in<bool>(1) + count, false) == 0, op.reason);
    std::copy_n(call.in<std::byte>(0), bytes, call.out<std::byte>());
  };
}

inline Kernel prepare_within(const detail_::Within& op, const Preparation& node) {
  return [&op, count = node.inputs[0].size()](const Call& call) {
    for (Index i = 0; i < count; ++i) {
      const Index value = call.out<Index>()[i] = call.in<Index>(0)[i];
      if (value < 0 || value > op.last) fail(op.explain(value, i));
    }
  };
}

inline Kernel prepare_print(const detail_::Print& op, const Preparation& node) {
  // NOLINTNEXTLINE(bugprone-exception-escape): as for the move of a Tensor
  return [&op, value = Tensor(node.inputs[0])](const Call& call) mutable {
    std::copy_n(call.in<std::byte>(0), value.type().bytes(), value.data());
    std::copy_n(call.in<std::byte>(0), value.type().bytes(), call.out<std::byte>());
    (op.options.stream != nullptr ? *op.options.stream : std::cerr) << message(op.label, ": ", value, '\n');
  };
}

}  // namespace cotan::cpu
