// The operators that combine the elements along some axes.
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/ops/linear_algebra.hpp>
#include <cotan/ops/nodes/reduce.hpp>

namespace cotan::detail_::operators {
namespace {

/// That of integers rounds towards zero.
Var mean_of_any(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  if (!is_integer(x)) return mean(x, axes, options);
  const Var total = sum(x, axes, options);
  return total / std::max<Index>(x.size() / std::max<Index>(total.size(), 1), 1);
}

Var log_of_sum(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  return log(sum(widened(as_float(x)), axes, options));
}

// One half times the other, again and again. No gradient divides, so zeros need no care.
Var product_of(const Operand& x, const ReducedAxes& axes, const ReduceOptions& options) {
  Var y = widened(x);
  for (const Index axis : resolve_axes(axes, x.rank())) y = product_along(y, axis);
  return reshape(y, reduced_shape(x.shape(), axes, options.keep_axes));
}

/// `each` is applied to the elements first. `of_nothing` is the result for no elements, where the op itself has none.
OnnxOperator reduction(Var (*function)(const Operand&, const ReducedAxes&, const ReduceOptions&),
                       Var (*each)(const Operand&) = nullptr, std::optional<double> of_nothing = {}) {
  const auto build = [=](N n) -> Vars {
    V x = n.x();
    Axes axes = n.dims("axes", 1, Axes());
    if (axes.empty() && !n.flag("noop_with_empty_axes")) axes = all_axes(x.rank());
    const bool keep = n.flag("keepdims", true);
    const Var numbers = is_integer(x) ? x : as_float(x);
    if (x.size() > 0 || !of_nothing)
      return {cast(function(each != nullptr ? each(numbers) : numbers, axes, {keep}), x.dtype())};
    const double value = x.dtype() == DType::boolean ? std::max(*of_nothing, 0.0) : *of_nothing;
    return {broadcast_to(n.graph.constant(full({}, value, x.dtype())), reduced_shape(x.shape(), axes, keep))};
  };
  return {build, {"axes", "keepdims", "noop_with_empty_axes"}, {1}};
}

OnnxOperator extreme_position(decltype(argmax)* first) {
  const auto build = [=](N n) -> Vars {
    const int axis = axis_of(n, 0);
    const Index size = listable(n.x().size(axis));
    const ReduceOptions options{n.flag("keepdims", true)};
    if (!n.flag("select_last_index")) return {first(n.x(), {axis}, options)};
    return {size - 1 - first(slice(n.x(), axis, {.step = -1}), {axis}, options)};
  };
  return {build, {"axis", "keepdims", "select_last_index"}};
}

Vars top_elements(N n) {
  check_listable(n.x().shape());
  const Index k = n.opset < 10 ? n.integer("k") : n.whole_number(1);
  const TopElements top = top_k(n.x(), k, {n.integer("axis", -1), n.flag("largest", true)});
  return {top.values, top.indices};
}

Vars running_sums(N n) {
  const Index axis = resolve_axes({n.whole_number(1)}, n.x().rank())[0];
  const bool reverse = n.flag("reverse");
  Dims before = Dims::filled(n.x().rank(), 0);
  Dims after = before;
  if (n.flag("exclusive") && n.x().size() > 0) {
    before[axis] = reverse ? -1 : 1;
    after[axis] = -before[axis];
  }
  return {cumsum(pad(n.x(), before, after), axis, {reverse})};
}

Vars unit_length(N n) {
  const Index p = n.integer("p", 2);
  require(p == 1 || p == 2, "its p must be 1 or 2, not ", p);
  const Var x = widened(n.x());
  const Axes axes{axis_of(n, -1)};
  const Var length =
      p == 1 ? sum(abs(x), axes, {.keep_axes = true}) : vector_norm(as_float(x), axes, {.keep_axes = true});
  return {cast(x / where(equal(length, 0), 1, length), n.x().dtype())};
}

}  // namespace

OnnxOperators reductions() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return {
      {"ReduceSum", reduction(sum)},
      {"ReduceMean", reduction(mean_of_any)},
      {"ReduceMax", reduction(max, nullptr, -infinity)},
      {"ReduceMin", reduction(min, nullptr, infinity)},
      {"ReduceProd", reduction(product_of, nullptr, 1)},
      {"ReduceL1", reduction(sum, abs)},
      {"ReduceL2", reduction(vector_norm, as_float)},
      {"ReduceSumSquare", reduction(sum, square)},
      {"ReduceLogSum", reduction(log_of_sum)},
      {"ReduceLogSumExp", reduction(logsumexp, as_float)},
      {"Det", {[](N n) { return Vars{determinant(n.x())}; }}},
      {"ArgMax", extreme_position(argmax)},
      {"ArgMin", extreme_position(argmin)},
      {"TopK", {top_elements, {"axis", "k", "largest", "sorted"}, {1}, 2}},
      {"CumSum", {running_sums, {"exclusive", "reverse"}, {1}}},
      {"LpNormalization", {unit_length, {"axis", "p"}}},
  };
}

}  // namespace cotan::detail_::operators
