#include <cotan/ops/nodes/print.hpp>

namespace cotan {

Var print(const Operand& x, std::string label, const PrintOptions& options) {
  return apply(detail_::Print{std::move(label), options}, x);
}

}  // namespace cotan
