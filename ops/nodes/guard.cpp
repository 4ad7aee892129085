#include <cotan/ops/nodes/guard.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::detail {

Kernel Guard::prepare(Preparation& node) const {
  return [this, bytes = node.inputs[0].bytes(), count = node.inputs[1].size()](const Call& call) {
    require(std::count(call.in<bool>(1), call.in<bool>(1) + count, false) == 0, reason);
    std::copy_n(call.in<std::byte>(0), bytes, call.out<std::byte>());
  };
}

Kernel Guard::prepare_cuda(Preparation& node) const {
  if constexpr (has_cuda) return cuda::prepare_guard(node, reason);
  return {};
}

Kernel Within::prepare(Preparation& node) const {
  return [this, count = node.inputs[0].size()](const Call& call) {
    for (Index i = 0; i < count; ++i) {
      const Index value = call.out<Index>()[i] = call.in<Index>(0)[i];
      if (value < 0 || value > last) fail(explain(value, i));
    }
  };
}

Kernel Within::prepare_cuda(Preparation& node) const {
  node.explain = explain;
  if constexpr (has_cuda) return cuda::prepare_within(node, last);
  return {};
}

Var within(const Var& values, Index last, std::string name, std::function<std::string(Index, Index)> explain) {
  return apply(Within{last, std::move(name), std::move(explain)}, values);
}

Var guarded(const Var& value, const Var& condition, std::string name, std::string reason) {
  return apply(Guard{std::move(name), std::move(reason)}, value, condition);
}

}  // namespace cotan::detail
