#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/math/dtypes.hpp>
#include <cotan/ops/math/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {
namespace {

template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, Index, double>;

}  // namespace

Kernel detail::CumulativeSum::prepare(Preparation& node) const {
  const Type& type = node.inputs[0];
  const Index outer = element_count(type.shape.slice(0, static_cast<int>(axis)));
  const Index inner = strides_of(type.shape)[axis];
  node.in_place = 1;
  return on_computed_dtype(type.dtype, [&]<class T>(T) -> Kernel {
    return
        [=, steps = type.shape[axis], backwards = reverse, scratch = node.reserve<Total<T>>(inner)](const Call& call) {
          auto* totals = call.scratch<Total<T>>(scratch);
          for (Index block = 0; block < outer; ++block) {
            std::fill_n(totals, inner, 0);
            for (Index step = 0; step < steps; ++step) {
              const Index row = (block * steps + (backwards ? steps - 1 - step : step)) * inner;
              for (Index i = 0; i < inner; ++i) {
                totals[i] = plus<Total<T>>(totals[i], call.in<T>(0)[row + i]);
                call.out<T>()[row + i] = convert<T>(totals[i]);
              }
            }
          }
        };
  });
}

// Each round adds the sums that end so far back, and so doubles their length.
Vars detail::CumulativeSum::lower(const Vars& inputs) const {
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
  axis = detail::checked("cumsum", {x}, [&] {
    require(x.dtype() != DType::boolean, "cannot add masks: cast them first");
    return resolve_axes({axis}, x.rank())[0];
  });
  return apply(detail::CumulativeSum{axis, options.reverse}, x);
}

}  // namespace cotan
