// Elementwise operators, reductions, and those that only move elements.
#include <cmath>
#include <cotan/io/onnx/integers.hpp>
#include <cotan/io/onnx/operators.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan::detail {
namespace {

using N = const OnnxNode&;
using V = const Var&;

bool is_integer(V x) { return x.dtype() == DType::i64; }

/// Where ONNX has no exact meaning for integers or bools, they go through ops for floats as f64.
Var as_float(V x) { return is_floating(x.dtype()) ? x : cast(x, DType::f64); }

OnnxOperator unary(Var (*function)(const Operand&)) {
  return {[=](N n) { return Vars{cast(function(as_float(n.x())), n.x().dtype())}; }};
}

template <class Function>
OnnxOperator binary(Function function) {
  return {[=](N n) { return Vars{function(n.x(0), n.x(1))}; }};
}

template <class Function>
OnnxOperator variadic(Function function) {
  return {[=](N n) {
    Var result = n.x();
    for (int i = 1; i < std::ssize(n.inputs); ++i) result = function(result, n.x(i));
    return Vars{result};
  }};
}

/// It has the divisor's sign, or with `fmod` the dividend's.
Vars modulo(N n) {
  const Var& b = n.x(1);
  require(is_integer(n.x()) && is_integer(b), "only integers are supported");
  const Var rest = n.x() - n.x() / b * b;
  return {n.integer("fmod", 0) != 0 ? rest : where(not_equal(rest, 0) & not_equal(rest < 0, b < 0), rest + b, rest)};
}

Var power(V a, V b) {
  if (is_integer(a) && is_integer(b)) return integer_power(a, b);
  return cast(pow(as_float(a), cast(b, as_float(a).dtype())), a.dtype());
}

Vars clipped(N n) {
  Var y = n.x();
  const auto limit = [&](const char* name, int input) {
    return n.attribute(name) != nullptr ? n.graph.constant(n.number(name, 0), y.dtype()) : n.optional(input);
  };
  if (const Var low = limit("min", 1); low.has_value()) y = maximum(y, low);
  if (const Var high = limit("max", 2); high.has_value()) y = minimum(y, high);
  return {y};
}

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

/// The shape as a matrix whose rows start at `axis`, which may be the rank.
Shape as_matrix(V x, Index axis) {
  const int middle = axis == x.rank() ? x.rank() : static_cast<int>(resolve_axes({axis}, x.rank())[0]);
  return {element_count(x.shape().slice(0, middle)), element_count(x.shape().slice(middle, x.rank()))};
}

OnnxOperator normalized(Var (*function)(const Operand&, Index)) {
  const auto build = [=](N n) -> Vars {
    if (n.opset >= 13) return {function(n.x(), n.integer("axis", -1))};
    return {reshape(function(reshape(n.x(), as_matrix(n.x(), n.integer("axis", 1))), 1), n.x().shape())};
  };
  return {build, {"axis"}};
}

Vars constant(N n) {
  require(n.proto.attribute_size() == 1, "it must have one value");
  const onnx::AttributeProto& value = n.proto.attribute(0);
  if (value.name() == "value_int") return {n.graph.constant(Tensor({}, {value.i()}))};
  if (value.name() == "value_float") return {n.graph.constant(Tensor({}, {value.f()}))};
  if (value.name() == "value_ints") return {n.graph.constant(Tensor({value.ints_size()}, value.ints()))};
  if (value.name() == "value_floats") return {n.graph.constant(Tensor({value.floats_size()}, value.floats()))};
  return {n.graph.constant(from_onnx(value.t()))};
}

Vars constant_of_shape(N n) {
  const onnx::AttributeProto* value = n.attribute("value");
  return {broadcast_to(n.graph.constant(value != nullptr ? from_onnx(value->t()).reshaped({}) : zeros({})),
                       n.dims("sizes", 0))};
}

Vars range(N n) {
  const auto scalar = [&](int i) { return n.known(i).value_or(Tensor()).reshaped({}); };
  const auto list = [&](auto start, double count, auto step) {
    require(count <= 0x1p24, "it would have ", count, " elements");
    return Vars{n.graph.constant(generate({n.x().dtype(), {static_cast<Index>(count)}}, [=](Index i) {
      return static_cast<decltype(start)>(start + step * static_cast<decltype(step)>(i));
    }))};
  };
  const double step = scalar(2).item();
  require(step != 0, "its step is 0");
  if (!is_integer(n.x()))
    return list(scalar(0).item(), std::max(std::ceil((scalar(1).item() - scalar(0).item()) / step), 0.0), step);
  using Word = std::uint64_t;  // in which the distance cannot overflow
  const auto whole = [&](int i) { return scalar(i).to_vector<Index>()[0]; };
  const Index low = whole(step > 0 ? 0 : 1);
  const Index high = whole(step > 0 ? 1 : 0);
  const auto delta = static_cast<Word>(whole(2));
  const Word count = low < high ? (static_cast<Word>(high) - low - 1) / (step > 0 ? delta : -delta) + 1 : 0;
  return list(whole(0), static_cast<double>(count), delta);
}

Vars shape_of(N n) {
  const int rank = n.x().rank();
  const auto place = [&](Index given) {
    return static_cast<int>(std::clamp<Index>(given < 0 ? given + rank : given, 0, rank));
  };
  const int start = place(n.integer("start", 0));
  const Shape sizes = n.x().shape().slice(start, std::max(start, place(n.integer("end", rank))));
  return {n.graph.constant(Tensor({sizes.size()}, std::span(sizes.begin(), sizes.end())))};
}

Vars reshaped(N n) {
  Shape shape = n.dims("sizes", 1);
  for (int axis = 0; axis < shape.size() && n.integer("allowzero", 0) == 0; ++axis) {
    if (shape[axis] == 0) shape[axis] = n.x().size(axis);
  }
  return {reshape(n.x(), shape)};
}

Vars squeezed(N n) {
  Axes ones;
  for (const Index axis : all_axes(n.x().rank())) {
    if (n.x().size(axis) == 1) ones.push_back(axis);
  }
  return {reshape(n.x(), reduced_shape(n.x().shape(), n.dims("axes", 1, ones), /*keep_axes=*/false))};
}

Vars unsqueezed(N n) {
  const Axes given = n.dims("axes", 1);
  const Axes added = resolve_axes(given, n.x().rank() + given.size());
  Shape shape;
  const Index* next = n.x().shape().begin();
  for (const Index axis : all_axes(n.x().rank() + given.size())) shape.push_back(added.contains(axis) ? 1 : *next++);
  return {reshape(n.x(), shape)};
}

Vars transposed(N n) {
  Axes reversed = all_axes(n.x().rank());
  std::ranges::reverse(reversed);
  return {transpose(n.x(), n.dims("perm", -1, reversed))};
}

Vars sliced(N n) {
  const Dims starts = n.dims("starts", 1);
  const Dims ends = n.dims("ends", 2);
  const Axes axes = resolve_axes(n.dims("axes", 3, all_axes(starts.size())), n.x().rank());
  const Dims steps = n.dims("steps", 4, Dims::filled(starts.size(), 1));
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "its starts, ends, axes and steps must be equally many");
  Var y = n.x();
  // Unlike Python's, a start before the first element is moved to it in either direction.
  for (int i = 0; i < axes.size(); ++i)
    y = slice(y, axes[i], {std::max(starts[i], -y.size(axes[i])), ends[i], steps[i]});
  return {y};
}

Vars pieces(N n) {
  const Index axis = n.integer("axis", 0);
  if (const auto sizes = n.integers("split", 1)) return split(n.x(), axis, *sizes);
  const Index count = n.proto.output_size();
  require(count > 0 && n.integer("num_outputs", count) == count, "its num_outputs is not its count of outputs");
  const Index size = (n.x().size(axis) + count - 1) / count;
  Vars all;
  for (Index i = 0; i < count; ++i) all.push_back(slice(n.x(), axis, {i * size, (i + 1) * size}));
  return all;
}

Vars padded(N n) {
  const std::vector<Index> pads = n.integers("pads", 1).value_or(std::vector<Index>());
  const Axes axes = resolve_axes(n.dims("axes", 3, all_axes(n.x().rank())), n.x().rank());
  require(std::ssize(pads) == Index{2} * axes.size(), "it needs two pads for each of its ", axes.size(), " axes");
  Dims before = Dims::filled(n.x().rank(), 0);
  Dims after = before;
  for (int i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  const std::optional<Tensor> value = n.known(2);
  if (!value || !is_integer(n.x())) return {pad(n.x(), before, after, value ? value->item() : n.number("value", 0))};
  const Var fill = reshape(n.x(2), {});  // which a double could not hold
  return {pad(n.x() - fill, before, after) + fill};
}

OnnxOperators all_operators() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  OnnxOperators all{
      {"Abs", {[](N n) { return Vars{abs(n.x())}; }}},
      {"Cos", unary(cos)},
      {"Erf", unary(erf)},
      {"Exp", unary(exp)},
      {"Log", unary(log)},
      {"Relu", {[](N n) { return Vars{is_integer(n.x()) ? where(n.x() > 0, n.x(), 0) : relu(n.x())}; }}},
      {"Sigmoid", unary(sigmoid)},
      {"Sin", unary(sin)},
      {"Softplus", unary(softplus)},
      {"Sqrt", unary(sqrt)},
      {"Tanh", unary(tanh)},
      {"Identity", {[](N n) { return Vars{n.x()}; }}},
      {"Neg", {[](N n) { return Vars{-n.x()}; }}},
      {"Not", {[](N n) { return Vars{~n.x()}; }}},
      {"Reciprocal", {[](N n) { return Vars{1 / n.x()}; }}},
      {"Elu", {[](N n) { return Vars{elu(n.x(), n.number("alpha", 1))}; }, {"alpha"}}},
      {"LeakyRelu", {[](N n) { return Vars{leaky_relu(n.x(), n.number("alpha", 0.01))}; }, {"alpha"}}},
      {"Gelu",
       {[](N n) { return Vars{gelu(n.x(), n.text("approximate", "none") == "tanh" ? Gelu::tanh : Gelu::exact)}; },
        {"approximate"}}},
      {"Softmax", normalized(softmax)},
      {"LogSoftmax", normalized(log_softmax)},
      {"Cast",
       {[](N n) { return Vars{cast(n.x(), dtype_from_onnx(n.integer("to")).value())}; },
        {"to", "saturate", "round_mode"}}},
      {"CastLike", {[](N n) { return Vars{cast(n.x(), n.x(1).dtype())}; }, {"saturate", "round_mode"}}},
      {"Add", binary([](V a, V b) { return a + b; })},
      {"Sub", binary([](V a, V b) { return a - b; })},
      {"Mul", binary([](V a, V b) { return a * b; })},
      {"Div", binary([](V a, V b) { return a / b; })},
      {"Mod", {modulo, {"fmod"}}},
      {"Pow", binary(power)},
      {"PRelu", binary([](V a, V b) { return leaky_relu(a, b); })},
      {"MatMul", binary([](V a, V b) { return matmul(a, b); })},
      {"And", binary([](V a, V b) { return a & b; })},
      {"Or", binary([](V a, V b) { return a | b; })},
      {"Equal", binary([](V a, V b) { return equal(a, b); })},
      {"Less", binary([](V a, V b) { return a < b; })},
      {"LessOrEqual", binary([](V a, V b) { return a <= b; })},
      {"Greater", binary([](V a, V b) { return a > b; })},
      {"GreaterOrEqual", binary([](V a, V b) { return a >= b; })},
      {"Max", variadic([](V a, V b) { return maximum(a, b); })},
      {"Min", variadic([](V a, V b) { return minimum(a, b); })},
      {"Sum", variadic([](V a, V b) { return a + b; })},
      {"Clip", {clipped, {"min", "max"}}},
      {"Where", {[](N n) { return Vars{where(n.x(0), n.x(1), n.x(2))}; }}},
      {"ReduceSum", reduction(sum)},
      {"ReduceMean", reduction(mean_of_any)},
      {"ReduceMax", reduction(max, -infinity)},
      {"ReduceMin", reduction(min, infinity)},
      {"Constant", {constant, {"value", "value_int", "value_ints", "value_float", "value_floats"}}},
      {"ConstantOfShape", {constant_of_shape, {"value"}, {0}}},
      {"Range", {range, {}, {0, 1, 2}}},
      {"Shape", {shape_of, {"start", "end"}}},
      {"Reshape", {reshaped, {"allowzero"}, {1}}},
      {"Flatten", {[](N n) { return Vars{reshape(n.x(), as_matrix(n.x(), n.integer("axis", 1)))}; }, {"axis"}}},
      {"Squeeze", {squeezed, {"axes"}, {1}}},
      {"Unsqueeze", {unsqueezed, {"axes"}, {1}}},
      {"Expand",
       {[](N n) { return Vars{broadcast_to(n.x(), broadcast_shapes(n.x().shape(), n.dims("sizes", 1)))}; }, {}, {1}}},
      {"Transpose", {transposed, {"perm"}}},
      {"Concat", {[](N n) { return Vars{concatenate(n.inputs, n.integer("axis"))}; }, {"axis"}}},
      {"Slice", {sliced, {"starts", "ends", "axes"}, {1, 2, 3, 4}}},
      {"Split", {pieces, {"axis", "split", "num_outputs"}, {1}, std::numeric_limits<int>::max()}},
      {"Pad", {padded, {"mode", "pads", "value"}, {1, 2, 3}}},
      {"Gather", {[](N n) { return Vars{gather(n.x(), n.integer("axis", 0), n.x(1))}; }, {"axis"}}},
  };
  all.merge(onnx_layer_operators());
  return all;
}

}  // namespace

const OnnxOperators& onnx_operators() {
  static const OnnxOperators all = all_operators();
  return all;
}

}  // namespace cotan::detail
