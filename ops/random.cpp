#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/math/random.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {
namespace {

Tensor first_state(std::uint64_t seed) { return {{2}, {static_cast<Index>(seed), Index{0}}}; }

/// The shape of a draw for the whole batch, judged by its sizes alone. The samples are not along a `shared` axis.
Shape likely_whole(const Shard& shard, Shape shape, const Axes& shared) {
  if (shard.count == 0) return shape;
  Axes candidates;
  for (const Index axis : all_axes(shape.size())) {
    if (shape[axis] == shard.count && !shared.contains(axis)) candidates.push_back(axis);
  }
  if (!shape.empty() && shape[0] % shard.count == 0 && !shared.contains(0)) candidates.push_back(0);
  if (!candidates.empty()) shape[candidates[0]] = shape[candidates[0]] / shard.count * shard.total;
  return shape;
}

detail_::Placement placement_of(const std::optional<Shard>& shard, const Shape& shape, const Axes& shared) {
  if (!shard) return {};
  const Shape whole = shard->next_draw ? shard->next_draw(shape) : likely_whole(*shard, shape, shared);
  if (whole == shape || element_count(shape) == 0) return {};
  const auto axis = static_cast<int>(std::ranges::mismatch(shape, whole).in1 - shape.begin());
  const bool shared_out = whole.size() == shape.size() && shape[axis] * shard->total == whole[axis] * shard->count &&
                          whole.slice(axis + 1, whole.size()) == shape.slice(axis + 1, shape.size());
  require(shared_out, "a random draw has the shape ", shape, " here and ", whole,
          " for the whole batch, but processes can share one only along a single axis of samples");
  const Index block = element_count(shape.slice(axis, shape.size()));
  const Index pitch = axis == 0 ? block : block / shard->count * shard->total;
  return {block / shard->count * shard->first, block, pitch};
}

template <class Distribution>
Var draw(const Random& random, const Graph& graph, const Type& type, Distribution distribution, const Line& line,
         const Axes& shared = {}) {
  Graph::Transaction transaction(graph);
  const detail_::Draws draws = detail_::next_draws(random, graph, type.shape, line, shared);
  Var values = apply(detail_::Draw<Distribution>{type, distribution, draws.placement}, draws.state);
  transaction.commit();
  return values;
}

}  // namespace

detail_::Draws detail_::next_draws(const Random& random, const Graph& graph, const Shape& shape, const Line& line,
                                   const Axes& shared) {
  const Placement placement =
      context_of(graph).is_rehearsal ? Placement() : placement_of(graph.options().shard, shape, shared);
  const Var state = graph.parameter(
      random.state(), {DType::i64, {2}}, [](const Type&, std::uint64_t seed) { return first_state(seed); }, line);
  graph.update(random.state(), state + graph.constant(Tensor({2}, {0, 1})));
  return {state, placement};
}

detail_::Placement detail_::resized(Placement placement, const Shape& from, const Shape& to) {
  const auto axis = static_cast<int>(std::ranges::mismatch(from, to).in1 - from.begin());
  const Index before = element_count(from.slice(axis, from.size()));
  const Index after = element_count(to.slice(axis, to.size()));
  if (before == 0 || placement.block < before) return placement;  // the samples lie inside those axes
  return {placement.first / before * after, placement.block / before * after, placement.pitch / before * after};
}

Var detail_::dropout_mask(const Draws& draws, const Type& type, double rate) {
  return apply(Draw<Keep>{type, {rate}, draws.placement}, draws.state);
}

Random::Random(std::uint64_t seed) : state_(first_state(seed), Role::setting) {}

Var Random::uniform(const Graph& graph, const Shape& shape, DType dtype, Line line) const {
  const double half_steps = dtype == DType::f16 ? 0x1p11 : 0x1p8;
  return draw(*this, graph, {dtype, shape}, detail_::Uniform{is_half(dtype) ? half_steps : 0x1p24}, line);
}

Var Random::normal(const Graph& graph, const Shape& shape, DType dtype, Line line) const {
  return draw(*this, graph, {dtype, shape}, detail_::Normal{}, line);
}

// The class is the count of running sums that a uniform draw reaches.
Var Random::categorical(const Operand& logits) const {
  detail_::checked("categorical", {logits}, [&] {
    require_floating({logits.type()});
    require(logits.rank() > 0 && logits.size(-1) > 0, "the logits need a last axis with at least one class");
  });
  const Var sums = cumsum(softmax(cast(logits, DType::f64)), -1);
  const Var total = slice(sums, -1, {-1});
  const Var point = uniform(logits.graph(), total.shape(), DType::f64) * total;
  return detail_::guarded(cast(sum(cast(sums <= point, DType::f64), {-1}), DType::i64), is_finite(total), "categorical",
                          "a row of the logits has NaN or infinity, or only -infinity");
}

Var dropout(const Operand& x, double rate, const Random& random, const Axes& shared) {
  const Shape shape = detail_::checked("dropout", {x}, [&] {
    require_floating({x.type()});
    require(0 <= rate && rate < 1, "the rate must be in [0, 1), not ", rate);
    return reduced_shape(x.shape(), shared);
  });
  if (x.graph().phase() == Phase::inference || rate == 0) return x;
  return x * draw(random, x.graph(), {x.dtype(), shape}, detail_::Keep{rate}, Line::current(),
                  resolve_axes(shared, x.rank()));
}

}  // namespace cotan
