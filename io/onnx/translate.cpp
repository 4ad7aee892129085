#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/io/onnx/initializers.hpp>
#include <cotan/io/onnx/translate.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/print.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/nodes/top_k.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/scan/node.hpp>

namespace cotan::detail_ {
namespace {

namespace f = functors;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// One overload for each functor, so that a new one does not compile until it has a translation.
struct MapTranslation {
  const Vars& x;
  const Type& y;

  Var as(const char* type) const { return written(type, x, y); }

  Var ordered(const char* type) const {
    if (x[0].dtype() != DType::boolean) return as(type);
    return written(type, {cast(x[0], DType::i64), cast(x[1], DType::i64)}, y);
  }

  Var operator()(f::Add) const { return as("Add"); }
  Var operator()(f::Subtract) const { return as("Sub"); }
  Var operator()(f::Multiply) const { return as("Mul"); }
  Var operator()(f::Divide) const { return as("Div"); }
  Var operator()(f::Negate) const { return as("Neg"); }
  Var operator()(f::Exp) const { return as("Exp"); }
  Var operator()(f::Log) const { return as("Log"); }
  Var operator()(f::Sqrt) const { return as("Sqrt"); }
  Var operator()(f::Tanh) const { return as("Tanh"); }
  Var operator()(f::Sigmoid) const { return as("Sigmoid"); }
  Var operator()(f::Abs) const { return as("Abs"); }
  Var operator()(f::Erf) const { return as("Erf"); }
  Var operator()(f::Sin) const { return as("Sin"); }
  Var operator()(f::Cos) const { return as("Cos"); }
  Var operator()(f::Pow) const { return as("Pow"); }
  Var operator()(f::Floor) const { return as("Floor"); }
  Var operator()(f::Nearest) const { return as("Round"); }
  Var operator()(f::Sign) const { return as("Sign"); }
  Var operator()(f::Relu) const { return as("Relu"); }
  Var operator()(f::Maximum) const { return as("Max"); }
  Var operator()(f::Minimum) const { return as("Min"); }
  Var operator()(f::Softplus) const { return as("Softplus"); }
  Var operator()(f::Equal) const { return as("Equal"); }
  Var operator()(f::And) const { return as("And"); }
  Var operator()(f::Or) const { return as("Or"); }
  Var operator()(f::Not) const { return as("Not"); }
  Var operator()(f::Less) const { return ordered("Less"); }
  Var operator()(f::LessEqual) const { return ordered("LessOrEqual"); }
  Var operator()(f::Fmod) const { return written("Mod", x, y, {{"fmod", Index{1}}}); }
  Var operator()(f::Cast) const { return written("Cast", x, y, {{"to", Index{dtype_to_onnx(y.dtype)}}}); }
  Var operator()(f::Gate) const { return where(x[1] <= 0, 0, x[0]); }
  Var operator()(f::OtherGate) const { return where(x[1] > 0, 0, x[0]); }
  Var operator()(f::IsFinite) const {
    return abs(cast(x[0], is_floating(x[0].dtype()) ? x[0].dtype() : DType::f32)) < infinity;
  }
  Var operator()(f::Select) const { return y.dtype == DType::boolean ? (x[0] & x[1]) | (~x[0] & x[2]) : as("Where"); }

  // Near 0, where the subtraction would cancel, exp(x) - 1 = tanh(x / 2) (exp(x) + 1).
  Var operator()(f::Expm1) const {
    const Var power = exp(x[0]);
    return where(abs(x[0]) < 1, tanh(x[0] / 2) * (power + 1), power - 1);
  }

  // The quotient undoes the rounding of 1 + x.
  Var operator()(f::Log1p) const {
    const Var sum = 1 + x[0];
    const Var is_plain = equal(sum, 1) | equal(sum, infinity);
    const Var other = where(is_plain, 2, sum);
    return where(is_plain, x[0], log(other) * (x[0] / (other - 1)));
  }

  Var operator()(f::Atan2) const {
    const auto has_minus = [](const Var& v) { return (v < 0) | (1 / v < 0); };  // as -0 does
    const Var has_no_ratio = equal(abs(x[0]), abs(x[1])) & (equal(x[1], 0) | ~is_finite(x[1]));
    const Var angle = written("Atan", {where(has_no_ratio, sign(x[0]) * sign(x[1]), x[0] / x[1])}, y);
    return where(has_minus(x[1]), where(has_minus(x[0]), angle - std::numbers::pi, angle + std::numbers::pi), angle);
  }
};

Var reduction(const char* type, const Var& x, const Type& y) {
  Axes axes;
  for (const Index axis : all_axes(y.rank())) {
    if (y.shape[axis] != x.size(axis)) axes.push_back(axis);
  }
  return axes.empty() ? x : written(type, {x, listed(x.graph(), axes)}, y);
}

Var product(const MatMul& op, const Vars& x, const Type& y) {
  if (y.rank() == 2)
    return written("Gemm", x, y,
                   {{"transA", Index{op.transpose_a ? 1 : 0}}, {"transB", Index{op.transpose_b ? 1 : 0}}});
  return written("MatMul", {op.transpose_a ? transpose(x[0]) : x[0], op.transpose_b ? transpose(x[1]) : x[1]}, y);
}

// One that goes to either end of an axis says so, and then fits any size.
Var sliced(const Region& region, const Var& x, const Type& y) {
  Dims ends = region.start;
  for (int axis = 0; axis < y.rank(); ++axis) {
    ends[axis] += y.shape[axis] * region.step[axis];
    if (ends[axis] < 0 && y.shape[axis] > 0) ends[axis] = std::numeric_limits<int>::min();
    if (ends[axis] >= x.size(axis) && y.shape[axis] > 0) ends[axis] = std::numeric_limits<Index>::max();
  }
  const auto list = [&](const Dims& dims) { return listed(x.graph(), dims); };
  return written("Slice", {x, list(region.start), list(ends), list(all_axes(y.rank())), list(region.step)}, y);
}

Var spread_out(Var piece, const Region& region, const Shape& whole) {
  for (int axis = 0; axis < whole.size(); ++axis) {
    if (region.step[axis] == 1) {
      Dims before = Dims::filled(whole.size(), 0);
      Dims after = before;
      before[axis] = region.start[axis];
      after[axis] = whole[axis] - piece.size(axis) - before[axis];
      piece = pad(piece, before, after);
      continue;
    }
    Shape shape = piece.shape();
    shape[axis] = whole[axis];
    const Var places = region.start[axis] + region.step[axis] * arange(piece.graph(), piece.size(axis));
    piece = apply(Gather{axis, /*allow_negative=*/false, shape}, piece, places);
  }
  return piece;
}

Var inserted(const InsertSlices& op, const Vars& x, const Type& y) {
  const Shape& first = x[0].shape();
  if (op.kind == InsertSlices::Kind::concatenate) {
    const Index axis = std::ranges::mismatch(first, y.shape).in1 - first.begin();
    return axis == y.rank() ? x[0] : written("Concat", x, y, {{"axis", axis}});
  }
  if (op.kind == InsertSlices::Kind::sum) {
    Var total = spread_out(x[0], op.regions[0], y.shape);
    for (std::size_t i = 1; i < x.size(); ++i) total += spread_out(x[i], op.regions[i], y.shape);
    return total;
  }
  std::vector pads(op.regions[0].start.begin(), op.regions[0].start.end());
  for (int axis = 0; axis < y.rank(); ++axis) pads.push_back(y.shape[axis] - first[axis] - pads[axis]);
  const Graph& graph = x[0].graph();
  return written("Pad", {x[0], listed(graph, pads), graph.constant(full({}, op.fill, y.dtype))}, y);
}

Var gathered(const Gather& op, const Vars& x, const Type& y) {
  if (!op.scatter_to) return written("Gather", x, y, {{"axis", op.axis}});
  const auto axis = static_cast<int>(op.axis);
  Shape updates = y.shape;
  updates[axis] = x[1].size();
  const Var places = reshape(x[1], prepended(x[1].size(), Shape::filled(y.rank() - axis - 1, 1)));
  return written(
      "ScatterElements",
      {broadcast_to(x[0].graph().constant(0, y.dtype), y.shape), broadcast_to(places, updates), reshape(x[0], updates)},
      y, {{"axis", op.axis}, {"reduction", "add"}});
}

Var movement(const OpPtr& op, const Vars& x, const Type& y) {
  const auto shape = [&] { return listed(x[0].graph(), y.shape); };
  if (op_cast<Reshaping>(op) != nullptr)
    return written("Reshape", {x[0], shape()}, y, {{"allowzero", Index{y.shape.contains(0) ? 1 : 0}}});
  if (op_cast<Broadcast>(op) != nullptr) return written("Expand", {x[0], shape()}, y);
  if (const auto* own = op_cast<Transpose>(op)) return written("Transpose", x, y, {{"perm", own->order}});
  if (const auto* own = op_cast<Slice>(op)) return sliced(own->region, x[0], y);
  if (const auto* own = op_cast<InsertSlices>(op)) return inserted(*own, x, y);
  if (const auto* own = op_cast<Gather>(op)) return gathered(*own, x, y);
  if (op_cast<StopGradient>(op) != nullptr) return written("Identity", x, y);  // which the writer marks
  const bool only_looks =
      op_cast<Print>(op) != nullptr || op_cast<Guard>(op) != nullptr || op_cast<Within>(op) != nullptr;
  return only_looks ? x[0] : Var();
}

Var arithmetic(const OpPtr& op, const Vars& x, const Type& y) {
  const Graph& graph = x[0].graph();
  if (const auto* own = op_cast<Map>(op)) {
    Var result;
    f::All::visit(own->functor, [&](auto functor) { result = MapTranslation{x, y}(functor); });
    return result;
  }
  if (op_cast<Sum>(op) != nullptr) return reduction("ReduceSum", x[0], y);
  if (op_cast<Max>(op) != nullptr) return reduction("ReduceMax", x[0], y);
  if (const auto* own = op_cast<MatMul>(op)) return product(*own, x, y);
  if (const auto* own = op_cast<SoftmaxOp>(op))
    return written(own->logarithm ? "LogSoftmax" : "Softmax", x, y, {{"axis", own->axis}});
  if (const auto* own = op_cast<CumulativeSum>(op))
    return written("CumSum", {x[0], graph.constant(Tensor({}, {own->axis}))}, y,
                   {{"reverse", Index{own->reverse ? 1 : 0}}});
  if (const auto* own = op_cast<TopPositions>(op))
    return apply_all(ExportedOp{{}, "TopK", {}, {{x[0].dtype(), y.shape}, y}}, {x[0], listed(graph, Dims{own->k})})[1];
  if (const auto* own = op_cast<OneHot>(op))
    return equal(reshape(x[0], joined(x[0].shape(), {1})), arange(graph, own->classes));
  const bool is_uniform = op_cast<Draw<Uniform>>(op) != nullptr;
  if (!is_uniform && op_cast<Draw<Normal>>(op) == nullptr) return {};
  const Var pattern = broadcast_to(graph.constant(0, DType::f32), y.shape);
  return cast(written(is_uniform ? "RandomUniformLike" : "RandomNormalLike", {pattern}, pattern.type()), y.dtype);
}

/// Empty unless y is a sum divided by the count of its terms.
Var mean_by_shapes(const Var& y) {
  const auto* map = made_by<Map>(y);
  if (map == nullptr || map->functor != f::All::position<f::Divide>()) return {};
  const Var total = made_by<Reshaping>(y.input(0)) != nullptr ? y.input(0).input(0) : y.input(0);
  const auto* count = made_by<Constant>(y.input(1));
  if (made_by<Sum>(total) == nullptr || count == nullptr || count->value.rank() > 0 ||
      count->value.item() != count_per_channel(total.input(0), total.shape()))
    return {};
  const auto size_of = [](const Var& x) { return written("Size", {x}, {DType::i64}); };
  const Var terms = written("Div", {size_of(total.input(0)), size_of(total)}, {DType::i64});
  return written("Div", {y.input(0), cast(terms, y.dtype())}, y.type());
}

/// The outputs of a loop of one step, without the loop.
Vars inlined(const Scan& loop, const Node& node, const Graph& graph) {
  Vars arguments = graph.inputs_of(node);
  for (Id i = loop.carried(); i < loop.carried() + loop.sliced; ++i)
    arguments[i] = reshape(arguments[i], loop.body.type(i).shape);
  const Vars values = loop.replay(arguments);
  Vars outputs;
  for (const Id next : loop.next) outputs.push_back(values[next]);
  for (const Var& value : values) outputs.push_back(reshape(value, stacked(value.type(), 1).shape));
  return outputs;
}

/// Whether a 16-bit node is written in f32: opset 19 lacks some operators for bf16, and a formula of several would
/// round after each.
bool needs_widening(const OpPtr& op, DType dtype) {
  static const std::set<std::string> without_bf16{"Atan",    "AveragePool", "Conv", "ConvTranspose", "Cos",
                                                  "MaxPool", "Round",       "Sin",  "Softplus",      "TopK"};
  if (const auto* own = op_cast<ExportedOp>(op)) return dtype == DType::bf16 && without_bf16.contains(own->type);
  const auto* map = op_cast<Map>(op);
  constexpr std::array formulas{f::All::position<f::Expm1>(), f::All::position<f::Log1p>(),
                                f::All::position<f::Atan2>()};
  return is_half(dtype) && map != nullptr && std::ranges::count(formulas, map->functor) > 0;
}

Vars in_f32(const Node& node, const Graph& graph) {
  OpPtr op = node.op;
  if (const auto* own = op_cast<ExportedOp>(op)) {
    ExportedOp wide = *own;
    for (Type& output : wide.outputs) output.dtype = compute_dtype(output.dtype);
    op = make_op(std::move(wide));
  }
  return cast_each(graph.add(op, cast_each(graph.inputs_of(node), compute_dtype)), graph.output_types(node));
}

}  // namespace

std::optional<Vars> translated(const Node& node, const Graph& graph, bool counts_from_shapes) {
  if (const Var y = counts_from_shapes ? mean_by_shapes(graph.var(node.first_output)) : Var(); y.has_value())
    return Vars{y};
  if (!node.inputs.empty() && needs_widening(node.op, graph.type(node.inputs[0]).dtype)) return in_f32(node, graph);
  if (const auto* loop = op_cast<Scan>(node.op))
    return loop->length == 1 ? std::optional(inlined(*loop, node, graph)) : std::nullopt;
  if (node.inputs.empty() || op_cast<ExportedOp>(node.op) != nullptr || op_cast<GuardedWeight>(node.op) != nullptr)
    return std::nullopt;
  const Vars x = graph.inputs_of(node);
  for (const auto family : {movement, arithmetic}) {
    if (const Var y = family(node.op, x, graph.type(node.first_output)); y.has_value()) return Vars{y};
  }
  if (std::optional<Vars> layer = translated_layer(node, graph)) return layer;
  return node.op->lower(x);
}

}  // namespace cotan::detail_
