#include <cotan/engine/detail/checked.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/nodes/top_k.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/scan.hpp>

namespace cotan {

Types detail_::TopPositions::setup(const Types& inputs) const {
  Shape shape = inputs[0].shape;
  shape.back() = k;
  return {{DType::i64, shape}};
}

// k times, the first of the largest that are left.
Vars detail_::TopPositions::lower(const Vars& inputs) const {
  const Var& x = inputs[0];
  const Graph& graph = x.graph();
  if (x.size() == 0) return {graph.constant(Tensor(setup({x.type()})[0]))};
  const Var positions = arange(graph, x.size(-1));
  const Term lowest =
      is_floating(x.dtype()) ? Term(-std::numeric_limits<double>::infinity()) : Term(std::numeric_limits<Index>::min());
  const auto take_one = [&](const Vars& left, const Vars&) -> Scanned {
    const Var largest = max(where(left[0], x, lowest), {-1}, {.keep_axes = true});
    const Var first =
        argmax(cast(left[0] & (equal(x, largest) | not_equal(x, x)), DType::f32), {-1}, {.keep_axes = true});
    return {{left[0] & not_equal(positions, first)}, {select(first, -1, 0)}};
  };
  return scan(take_one, {broadcast_to(graph.constant(1, DType::boolean), x.shape())}, {}, {.axis = -1, .length = k})
      .outputs;
}

TopElements top_k(const Operand& x, Index k, const TopKOptions& options) {
  const Index axis = detail_::checked("top_k", {x}, [&] {
    require(x.dtype() != DType::boolean, "masks have no order: cast them first");
    const Index resolved = resolve_axes({options.axis}, x.rank())[0];
    require(0 <= k && k <= x.size(resolved), "cannot take ", k, " of ", x.size(resolved), " elements");
    return resolved;
  });
  const Var rows =
      detail_::with_axis_moved(options.largest ? Var(x) : detail_::in_reverse_order(x), axis, x.rank() - 1);
  const Var indices = detail_::with_axis_moved(apply(detail_::TopPositions{k}, rows), x.rank() - 1, axis);
  return {take_along_axis(x, axis, indices), indices};
}

}  // namespace cotan
