#include <cotan/run/cpu/loop.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/loop.hpp>

namespace cotan::detail {

Kernel prepare_loop(Preparation& node, const Loop& loop) {
  allow_overwriting(node, loop);
  if constexpr (has_cuda) {
    if (node.device.cuda) return cuda::prepare_loop(loop);
  }
  return cpu::LoopKernel(node, loop);
}

Kernel prepare_strided_copy(Preparation& node, const Access& from) {
  return prepare_loop(node, Loop::copy(node.inputs[0].dtype, from, Access::dense(node.outputs[0].size())));
}

Kernel prepare_reduction(Preparation& node, Loop::Combine combine) {
  const Type& x = node.inputs[0];
  return prepare_loop(
      node, Loop::copy(x.dtype, Access::dense(x.size()), Access::broadcast(node.outputs[0].shape, x.shape), combine));
}

void allow_overwriting(Preparation& node, const Loop& loop) {
  for (const Loop::Store& store : loop.stores) {
    for (const Loop::Load& load : loop.loads) {
      if (!load.is_output && loop.may_overwrite(load, store))
        node.internal.aliases.push_back({store.output, load.buffer});
    }
  }
}

}  // namespace cotan::detail
