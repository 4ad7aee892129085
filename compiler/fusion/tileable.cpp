#include <cotan/compiler/fusion/tileable.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <numeric>

namespace cotan::detail {
namespace {

using Join = Tileable::Join;

/// For an op whose operands broadcast to `whole`. A result without its first axis is a sum over that.
Tileable along_first_axis(const Type& whole, const Types& inputs, const Type& output) {
  Tileable how{whole.shape[0], {}, output.shape[0] == whole.shape[0] ? Join::concatenate : Join::add};
  for (const Type& input : inputs)
    how.split_inputs.push_back(input.rank() == whole.rank() && input.shape[0] == how.rows);
  return how;
}

std::optional<Tileable> tileable_product(const MatMul& op, const Types& inputs, const Type& output) {
  if (output.rank() > 2) return along_first_axis(output, inputs, output);
  if (op.transpose_a && op.transpose_b) return std::nullopt;
  return Tileable{inputs[0].shape[0], {true, op.transpose_a}, op.transpose_a ? Join::add : Join::concatenate};
}

Tileable tileable_convolution(Unknown unknown, const Types& inputs) {
  return {inputs[unknown == Unknown::x ? 1 : 0].shape[0],
          {unknown != Unknown::x, unknown != Unknown::y},
          unknown == Unknown::w ? Join::add : Join::concatenate};
}

/// Whether each row of the results comes from the same row of the inputs, given that they have as many.
bool keeps_rows(const OpPtr& op, const Types& inputs) {
  const auto takes_all_rows = [](const Region& region) { return region.start[0] == 0 && region.step[0] == 1; };
  if (const auto* transpose = op_cast<Transpose>(op)) return transpose->order[0] == 0;
  if (const auto* slice = op_cast<Slice>(op)) return takes_all_rows(slice->region);
  if (const auto* insertion = op_cast<InsertSlices>(op)) {
    return std::ranges::all_of(insertion->regions, takes_all_rows) &&
           std::ranges::all_of(inputs, [&](const Type& piece) { return piece.shape[0] == insertion->shape[0]; });
  }
  if (const auto* softmax = op_cast<SoftmaxOp>(op)) return softmax->axis > 0;
  return op_cast<Max>(op) != nullptr || op_cast<Pooling>(op) != nullptr || is_fused_batch_norm(op);
}

std::optional<Tileable> find_tiling(const OpPtr& op, const Types& inputs, const Types& outputs) {
  const Type& x = inputs[0];
  const Type& y = outputs[0];
  if (op_cast<Map>(op) != nullptr || op_cast<Broadcast>(op) != nullptr) return along_first_axis(y, inputs, y);
  if (x.rank() == 0) return std::nullopt;
  if (op_cast<Reshaping>(op) != nullptr) return Tileable{std::gcd(x.shape[0], y.shape[0]), {true}, Join::concatenate};
  if (const auto* product = op_cast<MatMul>(op)) return tileable_product(*product, inputs, y);
  if (const auto* convolution = op_cast<Convolution>(op)) return tileable_convolution(convolution->unknown, inputs);

  Tileable how = along_first_axis(x, inputs, y);
  if (how.join == Join::add && is_moments(op)) how.join = Join::pool_moments;
  if (op_cast<Sum>(op) != nullptr || is_pass(op)) return how;
  return keeps_rows(op, inputs) && outputs.back().shape[0] == how.rows ? std::optional(how) : std::nullopt;
}

/// The same op with another shape of its result, if it is one of those that hold that.
template <class... Definitions>
OpPtr resized(OpPtr op, const Shape& shape) {
  const auto resize = [&]<class Definition>(const Definition* found) {
    if (found == nullptr) return;
    Definition copy = *found;
    copy.shape = shape;
    op = make_op(std::move(copy));
  };
  (resize(op_cast<Definitions>(op)), ...);
  return op;
}

Var mean_of_rows(const Var& table) { return sum_to(table, {1, table.size(1)}) / static_cast<double>(table.size(0)); }

}  // namespace

std::optional<Tileable> tileable(const Graph& graph, const Node& node) {
  const Types inputs = graph.input_types(node);
  const Types outputs = graph.output_types(node);
  const auto is_empty = [](const Type& type) { return type.size() == 0; };
  if (inputs.empty() || outputs[0].rank() == 0 || std::ranges::any_of(inputs, is_empty) || is_empty(outputs[0]))
    return std::nullopt;
  std::optional<Tileable> how = find_tiling(node.op, inputs, outputs);
  return how && how->rows > 1 ? how : std::nullopt;
}

bool is_heavy(const OpPtr& op) {
  return op_cast<MatMul>(op) != nullptr || op_cast<Convolution>(op) != nullptr || op_cast<Pooling>(op) != nullptr ||
         is_pass(op) || is_fused_batch_norm(op);
}

Type tile_of(Type whole, Index tiles) {
  whole.shape[0] /= tiles;
  return whole;
}

Vars add_for_tile(const OpPtr& op, const Tileable& how, const Vars& inputs, const Types& outputs, Index tiles) {
  const Graph graph = inputs[0].graph();
  if (how.join != Join::concatenate) {
    // A sum is rounded only once, after all tiles.
    return graph.add(op_cast<Sum>(op) != nullptr ? make_op(Sum{outputs[0].shape, /*wide=*/true}) : op, inputs);
  }
  const Shape shape = tile_of(outputs[0], tiles).shape;
  if (is_moments(op)) {
    const auto [mean, variance] = moments(inputs[0], shape);
    return {mean, variance};
  }
  if (const auto* pooling = op_cast<Pooling>(op); pooling != nullptr && pooling->scatter_to)
    return apply_all(Pooling{pooling->is_max, pooling->kernel, pooling->options, shape}, inputs);
  return graph.add(resized<Reshaping, Broadcast, Slice, InsertSlices, Sum, Max, Convolution>(op, shape), inputs);
}

Vars join_tiles(const Tileable& how, const Vars& stacks, const Types& outputs, Index tiles) {
  Vars joined = stacks;
  if (how.join != Join::concatenate) {
    for (Var& stack : joined) stack = reshape(stack, {tiles, stack.size() / tiles});
  }
  if (how.join == Join::pool_moments) {
    const Var first = slice(joined[0], 0, {0, 1});  // measuring from one of the means keeps a constant channel exact
    const Var mean = first + mean_of_rows(joined[0] - first);
    joined = {mean, mean_of_rows(joined[1] + square(joined[0] - mean))};
  }
  for (std::size_t i = 0; i < joined.size(); ++i) {
    if (how.join == Join::add) joined[i] = cast(sum_to(joined[i], {1, outputs[i].size()}), outputs[i].dtype);
    joined[i] = reshape(joined[i], outputs[i].shape);
  }
  return joined;
}

}  // namespace cotan::detail
