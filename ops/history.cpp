#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::detail_ {
namespace {

/// For steps from -capacity on.
Var row_of(const Var& steps, Index capacity) {
  return steps + capacity - (steps + capacity) / std::max<Index>(capacity, 1) * capacity;
}

Var along_steps(const Var& list) { return reshape(list, {1, list.size(), 1}); }

}  // namespace

Types Recall::setup(const Types& inputs) const {
  const Shape& block = inputs[0].shape;
  require((count - 1) * stride + (taps - 1) * dilation < inputs[1].shape[1] + block[1], "it reads past the block");
  return {{inputs[0].dtype, {block[0], count * taps, block[2]}}};
}

Vars Recall::lower(const Vars& inputs) const {
  const Graph& graph = inputs[0].graph();
  const Index capacity = inputs[1].size(1);
  const Var steps = inputs[2] - capacity + arange(graph, capacity);
  const Var start = inputs[3].rank() == 0 ? inputs[3] : gather(inputs[3], 1, minimum(steps, -1));
  const Var past = where(along_steps(steps >= 0), gather(inputs[1], 1, row_of(steps, capacity)), start);
  const Tensor rows =
      generate({DType::i64, {count * taps}}, [&](Index i) { return i / taps * stride + i % taps * dilation; });
  return {gather(concatenate({past, inputs[0]}, 1), 1, graph.constant(rows))};
}

std::array<Recall::Axis, 2> Recall::axes_of_rows() const {
  const Axis i{count, count > 1 ? stride : 1, taps};
  const Axis j{taps, taps > 1 ? dilation : 1, 1};
  return taps > count ? std::array{i, j} : std::array{j, i};
}

Vars Record::lower(const Vars& inputs) {
  const Index capacity = inputs[0].size(1);
  const Var last = inputs[3] - 1;
  const Var latest = last - row_of(inputs[2] + last - arange(last.graph(), capacity), capacity);  // of each row
  return {where(along_steps(latest >= 0), gather(inputs[1], 1, maximum(latest, 0)), inputs[0])};
}

Types CachedAttention::setup(const Types& inputs) { return FusedAttention::setup(inputs); }

Vars CachedAttention::uncached(const Vars& inputs) {
  const Graph& graph = inputs[0].graph();
  const Var& now = inputs[5];
  const Index steps = inputs[0].size(1);
  const Index capacity = inputs[3].size(1);
  const auto all = [&](const Var& block, const Var& history) {
    if (capacity == 0) return block;
    return apply(Recall{capacity + steps}, block, history, now, graph.constant(0, block.dtype()));
  };
  const Var queries = reshape(arange(graph, steps), {1, 1, steps, 1});
  const Var distance = queries + capacity - arange(graph, capacity + steps);
  return {inputs[0], all(inputs[1], inputs[3]), all(inputs[2], inputs[4]),
          cast(where((distance >= 0) & (distance <= minimum(now + queries, capacity)), 0.0,
                     graph.constant(-std::numeric_limits<double>::infinity(), DType::f32)),
               inputs[0].dtype())};
}

Vars CachedAttention::lower(const Vars& inputs) const {
  return {apply(FusedAttention{{heads, scale, /*causal=*/false, 0, /*masked=*/true, 0, {}}}, uncached(inputs))};
}

}  // namespace cotan::detail_
