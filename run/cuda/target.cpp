// Which kernel each op has on a GPU. The others are lowered.
#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/run/cpu/guard.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::cuda {
namespace {

detail_::KernelTable kernel_table() {
  using namespace detail_;
  const auto draw = [](const auto& op, Preparation& node) { return prepare_draw(node, op.distribution, op.placement); };
  const auto asks_for_cudnn = [](const auto& op, const Types&) { return op.cudnn.has_value(); };
  return with_loop_kernels({
      kernel_of<Fused>(
          [](auto& op, auto& node) {
            node.aliases = op.continued;
            return detail_::prepare_loop(node, op.loop);
          },
          all_inputs),
      kernel_of<Sum>(by_types(prepare_sum)),
      kernel_of<Max>(by_types(prepare_max)),

      kernel_of<MatMul>([](auto& op, auto& node) { return prepare_matmul(node, op.transpose_a, op.transpose_b); }),
      kernel_of<Convolution>([](auto& op, auto& node) { return prepare_convolution(node, op.sizes(node.inputs)); },
                             channels_last),
      kernel_of<Pooling>(
          [](auto& op, auto& node) {
            return prepare_pooling(node, op.window(node.inputs), op.pool(), op.scatter_to.has_value());
          },
          channels_last),

      kernel_of<InsertSlices>(
          [](auto& op, auto& node) { return prepare_insert_slices(node, op.regions, op.background(), op.adds()); },
          unless_adding_halves),
      kernel_of<Gather>([](auto& op, auto& node) { return prepare_gather(node, op.lookup(node.inputs)); },
                        unless_adding_halves),

      kernel_of<SoftmaxLoss>(by_types(prepare_softmax_cross_entropy)),
      kernel_of<OneHot>(by_types(prepare_one_hot)),

      kernel_of<MomentsPass>(by_types(prepare_moments), all_inputs),
      kernel_of<SumsPass>(by_types(prepare_sums), all_inputs),
      kernel_of<Affine>(by_types(prepare_affine), all_inputs),
      kernel_of<CombinePass>(by_types(prepare_combine), all_inputs),
      kernel_of<FusedBatchNorm>(
          [](auto& op, auto& node) { return prepare_cudnn_batch_norm(node, op.cudnn.value_or(0)); }, asks_for_cudnn),
      kernel_of<FusedBatchNormGradient>(
          [](auto& op, auto& node) { return prepare_cudnn_batch_norm_gradient(node, op.cudnn.value_or(0)); },
          asks_for_cudnn),

      kernel_of<Draw<Uniform>>(draw),
      kernel_of<Draw<Normal>>(draw),
      kernel_of<Draw<Keep>>(draw),
      kernel_of<Guard>([](auto& op, auto& node) { return prepare_guard(node, op.reason); }),
      kernel_of<Within>([](auto& op, auto& node) {
        node.explain = op.explain;
        return prepare_within(node, op.last);
      }),
      kernel_of<Print>([](auto& op, auto& node) { return on_host(cpu::prepare_print(op, node), node); }, all_inputs),
  });
}

}  // namespace

detail_::Target target() {
  static const detail_::KernelTable& kernels = *new auto(kernel_table());  // a program may still compile while it exits
  return {.kernels = &kernels, .prepare_copy = detail_::prepare_copy, .reads_halves = true};
}

}  // namespace cotan::cuda
