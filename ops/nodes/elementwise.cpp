#include <cotan/ops/cpu/elementwise.hpp>
#include <cotan/ops/cpu/plain.hpp>
#include <cotan/ops/nodes/elementwise.hpp>

namespace cotan::detail {

Types Map::setup(const Types& inputs) const {
  const DType dtype = require_same_dtype(inputs);
  if (dtype != DType::i64 || integer_tile == nullptr) require_floating(inputs);
  return {{dtype, broadcast_shapes(inputs)}};
}

Kernel Map::prepare(Preparation& node) const {
  node.in_place = static_cast<int>(node.inputs.size());
  const DType dtype = node.outputs[0].dtype;
  if (dtype == DType::i64) return cpu::broadcasting_kernel(node, integer_tile);
  return cpu::broadcasting_kernel(
      node, on_float(dtype, [&]<class T>(T) { return cpu::map_tile_for<T>(node.device, functor); }));
}

}  // namespace cotan::detail
