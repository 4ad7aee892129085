#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {
AxisRules detail_::CumulativeSum::axes(const Types& in, const Types& out) const {
  AxisRules rules = broadcast_axes(in, out);
  for (AxisRule& rule : rules) {
    if (rule.inputs[0] == axis)
      rule = {AxisRule::carries, rule.inputs, rule.outputs, {AxisRule::Window::so_far(reverse)}};
  }
  return rules;
}

// Each round adds the sums that end so far back, and so doubles their length.
Vars detail_::CumulativeSum::lower(const Vars& inputs) const {
  const DType dtype = inputs[0].dtype();
  Var sums = is_floating(dtype) ? cast(inputs[0], DType::f64) : inputs[0];
  Dims before = Dims::filled(sums.rank(), 0);
  Dims after = before;
  for (Index length = 1; length < sums.size(axis); length *= 2) {
    before[axis] = reverse ? -length : length;
    after[axis] = -before[axis];
    sums += pad(sums, before, after);
  }
  return {cast(sums, dtype)};
}

Var cumsum(const Operand& x, Index axis, const CumsumOptions& options) {
  axis = detail_::checked("cumsum", {x}, [&] {
    require(x.dtype() != DType::boolean, "cannot add masks: cast them first");
    return resolve_axes({axis}, x.rank())[0];
  });
  return apply(detail_::CumulativeSum{axis, options.reverse}, x);
}

}  // namespace cotan
