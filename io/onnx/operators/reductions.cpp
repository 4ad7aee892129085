// The operators that combine the elements along some axes.
#include <cotan/io/onnx/integers.hpp>
#include <cotan/io/onnx/operators/families.hpp>

namespace cotan::detail::operators {
namespace {

Var mean_of_any(const Operand& x, const Axes& axes, const ReduceOptions& options) {
  return is_integer(x) ? integer_mean(x, axes, options) : mean(x, axes, options);
}

/// `of_nothing` is the result for no elements, where the op itself has none.
OnnxOperator reduction(Var (*function)(const Operand&, const Axes&, const ReduceOptions&),
                       std::optional<double> of_nothing = {}) {
  const auto build = [=](N n) -> Vars {
    V x = n.x();
    Axes axes = n.dims("axes", 1, Axes());
    if (axes.empty() && n.integer("noop_with_empty_axes", 0) == 0) axes = all_axes(x.rank());
    const bool keep = n.integer("keepdims", 1) != 0;
    if (x.size() > 0 || !of_nothing) return {cast(function(is_integer(x) ? x : as_float(x), axes, {keep}), x.dtype())};
    const double value = x.dtype() == DType::boolean ? std::max(*of_nothing, 0.0) : *of_nothing;
    return {broadcast_to(n.graph.constant(full({}, value, x.dtype())), reduced_shape(x.shape(), axes, keep))};
  };
  return {build, {"axes", "keepdims", "noop_with_empty_axes"}, {1}};
}

}  // namespace

OnnxOperators reductions() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return {
      {"ReduceSum", reduction(sum)},
      {"ReduceMean", reduction(mean_of_any)},
      {"ReduceMax", reduction(max, -infinity)},
      {"ReduceMin", reduction(min, infinity)},
  };
}

}  // namespace cotan::detail::operators
