// Which kernel each op has on the CPU, and what the compiler may assume of them.
#include <cotan/compiler/packed.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/nodes/top_k.hpp>
#include <cotan/ops/nodes/upsample.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/run/cpu/activation.hpp>
#include <cotan/run/cpu/attention.hpp>
#include <cotan/run/cpu/convolution.hpp>
#include <cotan/run/cpu/factorizations.hpp>
#include <cotan/run/cpu/fourier.hpp>
#include <cotan/run/cpu/fused.hpp>
#include <cotan/run/cpu/guard.hpp>
#include <cotan/run/cpu/history.hpp>
#include <cotan/run/cpu/indexing.hpp>
#include <cotan/run/cpu/loss.hpp>
#include <cotan/run/cpu/matmul.hpp>
#include <cotan/run/cpu/norm.hpp>
#include <cotan/run/cpu/pooling.hpp>
#include <cotan/run/cpu/random.hpp>
#include <cotan/run/cpu/repeat.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::cpu {
namespace {

using namespace detail_;

/// Packs b for a product of few rows, if b is small enough to be stored twice.
std::optional<Packing> product_packing(const MatMul& op, const Type& b, const Type& result, Isa isa) {
  constexpr Index most_rows = 96;
  constexpr Index most_bytes = 1 << 20;
  if (result.rank() > 2 || result.shape[0] > most_rows || b.bytes() > most_bytes) return std::nullopt;
  if (op.transpose_a && !op.transpose_b) return std::nullopt;  // a weight's gradient, whose b tiles should cut
  const Index lanes = vector_bytes(isa) / size_of(b.dtype);
  if (result.shape[0] >= lanes && result.shape[1] <= lanes / 4)
    return std::nullopt;  // the rows fill the vectors better
  return Packing{1, packed_type(b, op.transpose_b, isa), 0, op.transpose_b ? "columns" : "rows", /*always=*/false};
}

/// The batch and the size of the images do not matter. The gradient of x orders the taps by the window's phases.
Packing filter_packing(const ConvolutionSizes& sizes, DType dtype, const Device& device) {
  const Algorithm algorithm = algorithm_for(sizes, dtype, device);
  const Window& window = sizes.window;
  const bool backward = sizes.unknown == Unknown::x;
  return {weights_input(sizes.unknown), packed_filters_type(sizes, algorithm, dtype, device.isa),
          static_cast<int>(algorithm),
          message(sizes.groups, window.stride, window.dilation, backward ? message(window.before) : ""),
          /*always=*/true};
}

std::optional<Packing> packing_of(const Graph& graph, const Node& node, const Device& device) {
  const Type& result = graph.type(node.first_output);
  if (result.size() == 0 || std::ranges::any_of(node.inputs, [&](Id input) { return graph.type(input).size() == 0; }))
    return std::nullopt;
  if (const auto* product = op_cast<MatMul>(node.op))
    return product_packing(*product, graph.type(node.inputs[1]), result, device.isa);
  const auto* convolution = op_cast<Convolution>(node.op);
  if (convolution == nullptr || convolution->unknown == Unknown::w) return std::nullopt;
  return filter_packing(convolution->sizes(graph.input_types(node)), result.dtype, device);
}

Kernel prepare_packing(const Pack& op, Preparation& node) {
  if (const auto* product = op_cast<MatMul>(op.reader)) return prepare_pack(node, product->transpose_b);
  return prepare_pack_filters(node, op_cast<Convolution>(op.reader)->sizes(op.operands),
                              Algorithm(op.packing.algorithm));
}

Kernel prepare_packed(const Packed& op, StepPreparation& node) {
  if (const auto* product = op_cast<MatMul>(op.op))
    return prepare_matmul(node, product->transpose_a, product->transpose_b, /*packed=*/true);
  return prepare_convolution(node, op_cast<Convolution>(op.op)->sizes(op.unpacked(node.inputs)),
                             Algorithm(op.packing.algorithm), /*packed=*/true);
}

Kernel prepare_unpacked(const Convolution& op, StepPreparation& node) {
  const ConvolutionSizes sizes = op.sizes(node.inputs);
  return prepare_convolution(node, sizes, algorithm_for(sizes, node.outputs[0].dtype, node.device), /*packed=*/false);
}

Kernel prepare_reduction(StepPreparation& node, Loop::Combine combine) {
  const Type& x = node.inputs[0];
  return prepare_loop(
      node, Loop::copy(x.dtype, Access::dense(x.size()), Access::broadcast(node.outputs[0].shape, x.shape), combine));
}

KernelTable kernel_table() {
  const auto draw = [](const auto& op, Preparation& node) { return prepare_draw(node, op.distribution, op.placement); };
  const auto nothing_empty = [](const auto&, const Types& inputs) {
    return !any_half(inputs) && std::ranges::count(inputs, 0, &Type::size) == 0;
  };
  const auto last_axis = [=](const SoftmaxOp& op, const Types& inputs) {
    return op.axis == inputs[0].rank() - 1 && nothing_empty(op, inputs);
  };
  return with_loop_kernels({
      kernel_of<Fused>(prepare_fused, all_inputs),
      kernel_of<Sum>([](auto&, auto& node) { return prepare_reduction(node, Loop::Combine::sum); }),
      kernel_of<Max>([](auto&, auto& node) { return prepare_reduction(node, Loop::Combine::max); }),
      kernel_of<CumulativeSum>([](auto& op, auto& node) { return prepare_cumsum(node, op.axis, op.reverse); }),
      kernel_of<TopPositions>([](auto& op, auto& node) { return prepare_top_positions(node, op.k); }),

      kernel_of<MatMul>(
          [](auto& op, auto& node) { return prepare_matmul(node, op.transpose_a, op.transpose_b, false); }),
      kernel_of<Convolution>(prepare_unpacked, channels_last),
      kernel_of<Pack>(prepare_packing),
      kernel_of<Packed>(prepare_packed),
      kernel_of<Pooling>(
          [](auto& op, auto& node) {
            return prepare_pooling(node, op.window(node.inputs), op.pool(), op.scatter_to.has_value());
          },
          channels_last),

      kernel_of<TriangularSolve>(prepare_substitution, small_matrices),
      kernel_of<Cholesky>(by_types(prepare_cholesky), small_matrices),
      kernel_of<Lu>(by_types(prepare_lu), small_matrices),
      kernel_of<ErrorEstimate>(by_types(prepare_error_estimate), small_matrices),
      kernel_of<Fourier>(prepare_fourier, has_fourier_kernel),

      kernel_of<InsertSlices>(
          [](auto& op, auto& node) { return prepare_insert_slices(node, op.regions, op.background(), op.adds()); },
          unless_adding_halves),
      kernel_of<Gather>([](auto& op, auto& node) { return prepare_gather(node, op.lookup(node.inputs)); },
                        unless_adding_halves),
      kernel_of<Interpolate>([](auto& op, auto& node) { return prepare_interpolation(node, op.lookup(node.inputs)); },
                             nothing_empty),
      kernel_of<SumRows>([](auto& op, auto& node) { return prepare_sum_rows(node, op.scatter.lookup(node.inputs)); }),

      kernel_of<SoftmaxOp>([](auto& op, auto& node) { return prepare_softmax(node, op.logarithm); }, last_axis),
      kernel_of<SoftmaxLoss>(by_types(prepare_softmax_cross_entropy)),
      kernel_of<OneHot>(by_types(prepare_one_hot)),
      kernel_of<FusedAttention>([](auto& op, auto& node) { return prepare_attention(node, op.settings, false); },
                                nothing_empty),
      kernel_of<FusedAttentionGradient>([](auto& op, auto& node) { return prepare_attention(node, op.settings, true); },
                                        nothing_empty),

      kernel_of<Recall>(prepare_recall, all_inputs),
      kernel_of<Record>(by_types(prepare_record), all_inputs),
      kernel_of<CachedAttention>(prepare_cached_attention,
                                 [=](auto& op, const Types& inputs) {
                                   return nothing_empty(op, {inputs.begin(), inputs.begin() + 3});
                                 }),

      kernel_of<MomentsPass>(by_types(prepare_moments)),
      kernel_of<SumsPass>(by_types(prepare_sums)),
      kernel_of<Affine>(by_types(prepare_affine)),
      kernel_of<CombinePass>(by_types(prepare_combine)),
      kernel_of<FusedBatchNorm>(by_types(prepare_batch_norm)),
      kernel_of<FusedBatchNormGradient>(by_types(prepare_batch_norm_gradient)),

      kernel_of<Draw<Uniform>>(draw),
      kernel_of<Draw<Normal>>(draw),
      kernel_of<Draw<Keep>>(draw),
      kernel_of<Guard>(prepare_guard),
      kernel_of<Within>(prepare_within),
      kernel_of<Print>(prepare_print, all_inputs),

      kernel_of<Scan>([](auto&, auto&) -> Kernel { fail("its body gets a plan only when a program is compiled"); },
                      all_inputs),
      kernel_of<PlannedScan>(prepare_scan, all_inputs),
      kernel_of<Tiles>(prepare_tiles, all_inputs),
  });
}

}  // namespace

Target target() {
  static const KernelTable& kernels = *new KernelTable(kernel_table());  // a program may still compile while it exits
  return {.kernels = &kernels,
          .prepare_copy = prepare_copy,
          .loops_reduce = true,
          .epilogues = true,
          .prefers_products = true,
          .packing = packing_of,
          .tiles = TileLimits()};
}

}  // namespace cotan::cpu
