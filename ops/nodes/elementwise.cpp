#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/loop.hpp>
#include <cotan/ops/nodes/masks.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail {

Types Map::setup(const Types& inputs) const {
  using functors::Signature;
  if (signature == Signature::cast) return {{target, inputs[0].shape}};
  if (signature == Signature::select) {
    require(inputs[0].dtype == DType::boolean, "the mask must be bool, not ", inputs[0].dtype);
    return {{require_same_dtype({inputs[1], inputs[2]}), broadcast_shapes(inputs)}};
  }
  const DType dtype = require_same_dtype(inputs);
  require(signature != Signature::masks || dtype == DType::boolean, "needs bool masks, not ", dtype);
  if (signature == Signature::floats || (signature == Signature::numbers && dtype != DType::i64))
    require_floating(inputs);
  return {{signature == Signature::predicate ? DType::boolean : dtype, broadcast_shapes(inputs)}};
}

Kernel Map::prepare(Preparation& node) const {
  const Type& y = node.outputs[0];
  const auto arity = static_cast<int>(node.inputs.size());
  Loop loop{
      {}, {{functor, node.inputs.back().dtype, y.dtype, {0, 1, 2}, arity}}, {{0, arity, Access::dense(y.size())}}};
  for (int i = 0; i < arity; ++i)
    loop.loads.push_back({i, node.inputs[i].dtype, Access::broadcast(node.inputs[i].shape, y.shape)});
  return prepare_loop(node, loop);
}

Vars Map::bprop(const Adjoint& adjoint) const { return masked_gradients(*this, adjoint); }

Vars Map::batched(const Stacks& s) const {
  Vars inputs = s.inputs();
  for (Index i = 0; i < std::ssize(inputs); ++i) inputs[i] = aligned_input(s, i);
  return {apply(*this, inputs)};
}

bool is_cast(const OpPtr& op) { return is_map<functors::Cast>(op); }

}  // namespace cotan::detail
