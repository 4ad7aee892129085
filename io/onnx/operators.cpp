#include <cotan/io/onnx/operators/families.hpp>

namespace cotan::detail {

const OnnxOperators& onnx_operators() {
  static const OnnxOperators all = [] {
    using namespace operators;
    OnnxOperators table;
    for (const auto family : {elementwise, reductions, shapes, indexing, layers, einsum, resize, recurrent, control})
      table.merge(family());
    return table;
  }();
  return all;
}

}  // namespace cotan::detail
