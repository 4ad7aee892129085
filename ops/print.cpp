#include <cotan/ops/nodes/print.hpp>
#include <iostream>

namespace cotan {

Kernel detail::Print::prepare(Preparation& node) const {
  // NOLINTNEXTLINE(bugprone-exception-escape): as for the move of a Tensor
  return [this, value = Tensor(node.inputs[0])](const Call& call) mutable {
    std::copy_n(call.in<std::byte>(0), value.type().bytes(), value.data());
    std::copy_n(call.in<std::byte>(0), value.type().bytes(), call.out<std::byte>());
    (options.stream != nullptr ? *options.stream : std::cerr) << message(label, ": ", value, '\n');
  };
}

Var print(const Operand& x, std::string label, const PrintOptions& options) {
  return apply(detail::Print{std::move(label), options}, x);
}

}  // namespace cotan
