#include <cmath>
#include <cotan/compiler/packed.hpp>
#include <cotan/compiler/tiling/cost.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/scan/node.hpp>

namespace cotan::detail_ {
namespace {

/// Sums of these cannot overflow, even for a graph that no machine could run.
Index bounded(double count) { return static_cast<Index>(std::min(count, 0x1p36)); }
Index product(Index a, Index b) { return bounded(static_cast<double>(a) * static_cast<double>(b)); }

Index multiply_adds(const OpPtr& op, const Types& inputs, const Type& result) {
  if (const auto* packed = op_cast<Packed>(op)) return multiply_adds(packed->op, packed->unpacked(inputs), result);
  if (const auto* matmul = op_cast<MatMul>(op))
    return product(result.size(), inputs[0].shape[matmul->transpose_a ? -2 : -1]);
  const ConvolutionSizes sizes = op_cast<Convolution>(op)->sizes(inputs);
  return product(sizes.batch * sizes.outputs * element_count(sizes.window.output),
                 element_count(sizes.window.kernel) * sizes.inputs / sizes.groups);
}

}  // namespace

Index work_of(const Graph& graph, const Node& node) {
  const Type& result = graph.type(node.first_output);
  if (node.inputs.empty() || op_cast<Reshaping>(node.op) != nullptr) return 0;
  if (const auto* map = op_cast<Map>(node.op)) return product(result.size(), map->cost());
  if (is_contraction(node.op)) return multiply_adds(node.op, graph.input_types(node), result) / 2;
  const auto* scan = op_cast<Scan>(node.op);
  if (scan == nullptr) return product(result.size(), 1);
  Index step = 0;
  for (Id id = 0; id < scan->body.node_count(); ++id) step += work_of(scan->body, scan->body.node(id));
  return product(step, scan->length);
}

ChainCost ChainCost::with(const Graph& graph, const Link& link) const {
  const Node& node = *link.node;
  const auto* scan = op_cast<Scan>(node.op);
  const Index steps = scan != nullptr ? product(scan->length, 1) : 1;
  ChainCost all = *this;
  (link.is_kernel ? all.kernels_ : all.others_) += steps;
  const Index work = work_of(graph, node);
  all.work_ += work;
  if (scan != nullptr) {
    all.work_of_scans_ += work;
  } else {
    all.longest_step_ = std::max(longest_step_, work);
  }

  const Index result = product(graph.type(node.first_output).bytes(), 1);
  const bool sums = link.passage.kind == AxisRule::sums;
  Index& largest = link.is_kernel ? all.largest_of_kernels_ : all.largest_of_others_;
  if (!sums) largest = std::max(largest, result);
  if (sums) all.summed_ += result;
  if (!sums && link.is_kernel) all.cut_ += result;
  Index read = 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Index bytes = product(graph.type(node.inputs[i]).bytes(), 1);
    read += bytes;
    const bool is_cut = link.passage.inputs[i].has_axis();
    if (is_cut) largest = std::max(largest, bytes);
    if (link.is_kernel && is_cut) all.cut_ += bytes;
    if (link.is_kernel && !is_cut) all.shared_ += product(bytes, steps);
  }
  if (!link.is_kernel && result > 2 * read) all.largest_broadcast_ = std::max(largest_broadcast_, result);
  return all;
}

Index ChainCost::most_overlapping(double share, const TileLimits& limits) const {
  const double repeated = 2 * share * static_cast<double>(work_ * limits.per_repeated_work);
  return bounded(repeated > 0 ? static_cast<double>(cut_) / repeated : HUGE_VAL);
}

Index ChainCost::tiles(const Chain& chain, Index threads, const TileLimits& limits) const {
  // A fused loop stores no broadcast, but a chain may have to.
  if (chain.links.empty() || largest_broadcast_ > 4 * std::max(largest_of_kernels_, limits.large_bytes)) return 1;
  // Threads share one long step anyway, and a small result stays in the cache anyway.
  const bool is_one_step =
      longest_step_ >= 2 * limits.shared_step_work && work_ - longest_step_ < 2 * limits.thread_work;
  if (is_one_step && largest() < limits.tensor_bytes) return 1;
  const Index most = std::min(
      chain.rows(), most_overlapping(static_cast<double>(chain.overlap()) / static_cast<double>(chain.rows()), limits));
  const Index for_cache = tiles_for_cache(most, chain.rows(), threads, limits);
  return for_cache > 1 ? for_cache
                       : tiles_for_threads(std::min(most, chain.rows() / limits.thread_rows), threads, limits);
}

Index ChainCost::tiles_for_cache(Index most, Index rows, Index threads, const TileLimits& limits) const {
  // No thread may be idle for more than an eighth of the time.
  const auto is_balanced = [&](Index parts) { return 8 * parts >= 7 * round_up(parts, threads); };
  // A scan already works on one step at a time, which is in the cache.
  if (kernels_ < 2 || work_of_scans_ > 0 || largest() < limits.large_bytes || !is_balanced(rows)) return 1;
  // Each tile calls every kernel, reads all that is shared, and writes a term of each sum, which costs the most.
  most = std::min({most, cut_ / kernels_ / limits.call_bytes, 2 * cut_ / (shared_ + 1),
                   cut_ / limits.per_summed_byte / (summed_ + 1)});
  const Index wanted = std::max({threads, largest_of_kernels_ / limits.tensor_bytes, cut_ / limits.total_bytes});
  const Index enough = std::min(round_up(wanted, threads), most / threads * threads);
  // Tiles of one size need only one body, so a count near that which divides the rows is better still.
  Index best = enough;
  for (Index count = enough / 2 + 1; enough > 1 && count <= std::min(most, 2 * enough); ++count) {
    if (rows % count != 0 || !is_balanced(count)) continue;
    best = count;
    if (count >= enough) break;
  }
  return best;
}

// The steps of a small network are each too short to share out. But a thread can take its own rows through all of them.
Index ChainCost::tiles_for_threads(Index most, Index threads, const TileLimits& limits) const {
  constexpr Index least_steps = 4;  // fewer would only move the rows from one cache to another and back
  constexpr Index nodes_a_loop = 8;
  const Index steps = kernels_ + others_ / nodes_a_loop;
  if (steps < least_steps) return 1;
  // Each tile holds a term of each sum, and together those may take about as much memory as the data.
  most = std::min(most, std::max<Index>(2, cut_ / (summed_ + 1)));
  // A term crosses to another core, and the weights that it updates come back.
  const Index least_work = limits.thread_work + 2 * summed_ * limits.per_summed_byte;
  const Index parts = std::min({threads, most, work_ / least_work, work_ / steps / limits.step_work});
  const bool steps_could_use_more = parts < threads && work_ / steps / limits.shared_step_work > parts;
  return steps_could_use_more ? 1 : std::max<Index>(parts, 1);
}

}  // namespace cotan::detail_
