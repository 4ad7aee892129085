// What the two devices have in common.
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/run/cpu/loop.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/executable.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::detail_ {
namespace {

Kernel prepare_map(const Map& op, StepPreparation& node) {
  const Type& y = node.outputs[0];
  const auto arity = static_cast<int>(node.inputs.size());
  Loop loop{
      {}, {{op.functor, node.inputs.back().dtype, y.dtype, {0, 1, 2}, arity}}, {{0, arity, Access::dense(y.size())}}};
  for (int i = 0; i < arity; ++i)
    loop.loads.push_back({i, node.inputs[i].dtype, Access::broadcast(node.inputs[i].shape, y.shape)});
  return prepare_loop(node, loop);
}

Kernel prepare_strided_copy(StepPreparation& node, const Access& from) {
  return prepare_loop(node, Loop::copy(node.inputs[0].dtype, from, Access::dense(node.outputs[0].size())));
}

Kernel prepare_slice(const Slice& op, StepPreparation& node) {
  const auto [first, strides] = op.region.locate(node.inputs[0].shape);
  return prepare_strided_copy(node, {op.shape, strides, first});
}

Kernel prepare_transpose(const Transpose& op, StepPreparation& node) {
  const Access from(node.outputs[0].shape, permute(strides_of(node.inputs[0].shape), op.order));
  return from.is_all_of(node.inputs[0].size()) ? Kernel() : prepare_strided_copy(node, from);
}

Kernel prepare_broadcast(const Broadcast& op, StepPreparation& node) {
  return prepare_strided_copy(node, Access::broadcast(node.inputs[0].shape, op.shape));
}

}  // namespace

Compilation compilation_for(const CompileOptions& options) {
  if constexpr (has_cuda) {
    if (options.device.cuda) return {options, cuda::target()};
  }
  return {options, cpu::target()};
}

Compilation sharing_an_arena(const CompileOptions& options) {
  return {options, compilation_for(options).target, std::make_shared<Arena>()};
}

KernelTable with_loop_kernels(KernelTable own) {
  const auto reads = [](const Map& op, const Types& inputs) {
    return op.signature == functors::Signature::cast || !any_half(inputs);
  };
  own.insert({kernel_of<Map>(prepare_map, reads), kernel_of<Slice>(prepare_slice, all_inputs),
              kernel_of<Transpose>(prepare_transpose, all_inputs),
              kernel_of<Broadcast>(prepare_broadcast, all_inputs)});
  return own;
}

void allow_overwriting(StepPreparation& node, const Loop& loop) {
  for (const Loop::Store& store : loop.stores) {
    for (const Loop::Load& load : loop.loads) {
      if (!load.is_output && loop.may_overwrite(load, store)) node.aliases.push_back({store.output, load.buffer});
    }
  }
}

Kernel prepare_loop(StepPreparation& node, const Loop& loop) {
  allow_overwriting(node, loop);
  if constexpr (has_cuda) {
    if (node.device.cuda) return cuda::prepare_loop(loop);
  }
  cpu::LoopKernel kernel(node, cpu::with_long_rows(cpu::with_pairs_joined(loop, node)));
  if (std::optional<cpu::BlockCalls> calls = kernel.as_calls()) return *std::move(calls);
  return kernel;
}

Kernel prepare_copy(Preparation& node) {
  if constexpr (has_cuda) {
    if (node.device.cuda) return cuda::prepare_copy(node);
  }
  using cpu::Address, cpu::Block;
  const auto copy = [](Index, Index bytes, const Block& to, const Block& from, const Block&, const Block&) {
    std::copy_n(from.data, bytes, to.data);
  };
  return cpu::BlockCalls{{{copy, 1, node.outputs[0].bytes(), {{{Address::output}}, {{Address::input}}}}}};
}

}  // namespace cotan::detail_
