#include <cotan/io/c/steps.hpp>
#include <cotan/io/c/text.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/print.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::c {
namespace {

using namespace detail;
using c::lowered;  // those of ops.hpp, which the overloads below would hide

Var filled(const Graph& graph, const Type& type, double value) {
  return broadcast_to(graph.constant(value, type.dtype), type.shape);
}

std::string copy_of(const Var& value) {
  return value.size() > 0 ? message("  memcpy(y0, x0, ", value.size(), " * sizeof *y0);\n") : "";
}

/// The value again, once others that it does not need have been computed, since their checks of the data still count.
Var after(const Var& value, Vars others) {
  std::erase_if(others, [](const Var& other) { return other.node().inputs.empty(); });
  if (others.empty()) return value;
  others.insert(others.begin(), value);
  return apply(Verbatim{{"copy", value.type()}, copy_of(value)}, others);
}

/// The value again, if the condition is true everywhere.
Var checked_value(const Var& value, const Var& condition, const std::string& label, Status status = bad_data) {
  Code code;
  code.line("uint8_t holds = 1;");
  code.line("for (int i = 0; i < ", condition.size(), "; ++i) holds &= x1[i];");
  code.line("if (!holds) return ", int{status}, ";");
  return apply(Verbatim{{label, value.type()}, code.text() + copy_of(value)}, value, condition);
}

Var in_range(const Var& indices, Index first, Index last, const std::string& label) {
  return checked_value(indices, (indices >= first) & (indices <= last), label);
}

Var lowered(const Guard& op, const Match& match) {
  return checked_value(match.inputs[0], match.inputs[1], op.label + ", which fails if " + op.reason,
                       op.is_of_finiteness ? not_finite : bad_data);
}

Var lowered(const Within& op, const Match& match) { return in_range(match.inputs[0], 0, op.last, op.label); }

Var lowered(const OneHot& op, const Match& match) {
  const Var labels = in_range(match.inputs[0], 0, op.classes - 1, "a check of the labels");
  return reshape(equal(reshape(labels, {labels.size(), 1}), arange(labels.graph(), op.classes)),
                 match.outputs[0].shape);
}

Var lowered(const Print& /*op*/, const Match& match) { return match.inputs[0]; }

Var lowered(const Gather& op, const Match& match) {
  const Lookup sizes = op.lookup(types_of(match.inputs));
  const Type& type = match.outputs[0];
  const std::string list = message(Position().plus("block", sizes.count * sizes.inner).plus("i", sizes.inner), " + k");
  const std::string table =
      message(Position().plus("block", sizes.size * sizes.inner), " + row * ", sizes.inner, " + k");
  Code code;
  if (sizes.scatter && type.size() > 0) code.line("memset(y0, 0, ", type.size(), " * sizeof *y0);");
  code.open_loop("block", sizes.outer);
  code.open_loop("i", sizes.count);
  code.line("const int row = (int)x1[i]", op.allow_negative ? message(" + (x1[i] < 0 ? ", sizes.size, " : 0);") : ";");
  code.open_loop("k", sizes.inner);
  if (!sizes.scatter) {
    code.line("y0[", list, "] = x0[", table, "];");
  } else if (type.dtype == DType::i64) {
    code.line("y0[", table, "] = (int64_t)((uint64_t)y0[", table, "] + (uint64_t)x0[", list, "]);");
  } else {
    code.line("y0[", table, "] += x0[", list, "];");
  }
  code.close(3);
  const Var indices = in_range(match.inputs[1], sizes.lowest, sizes.size - 1, "a check of the indices");
  return apply(Verbatim{{op.name(), type}, type.size() > 0 ? code.text() : ""}, match.inputs[0], indices);
}

Var lowered(const MatMul& op, const Match& match) {
  const Type& result = match.outputs[0];
  const int rank = result.rank();
  std::array<Dims, 3> strides{{{}, {}, strides_of(result.shape)}};
  for (const int i : {0, 1}) {
    const Shape padded = padded_to_rank(match.inputs[i].shape(), rank);
    strides.at(i) = broadcast_strides(padded, padded);
    if (i == 0 ? op.transpose_a : op.transpose_b) std::swap(strides.at(i)[-2], strides.at(i)[-1]);
  }
  const auto& [a, b, c] = strides;
  Contraction product{{MatMul::name(), result}, {}};
  for (int axis = 0; axis < rank - 2; ++axis) product.axes.push_back({result.shape[axis], {a[axis], b[axis], c[axis]}});
  product.axes.push_back({result.shape[-2], {a[-2], 0, c[-2]}});
  product.axes.push_back({result.shape[-1], {0, b[-1], 1}});
  product.axes.push_back({match.inputs[0].size(op.transpose_a ? -2 : -1), {a[-1], b[-2], 0}});
  return apply(std::move(product), match.inputs);
}

std::string draw_from_bits(const Uniform& uniform) {
  const std::string steps = literal(uniform.steps, DType::f64);
  return "(int32_t)($uniform(bits) * " + steps + ") / " + steps;
}

std::string draw_from_bits(const Normal& /*normal*/) { return "$normal(bits)"; }

std::string draw_from_bits(const Keep& keep) {
  return "$uniform(bits) >= " + literal(keep.rate, DType::f64) + " ? " + literal(1 / (1 - keep.rate), DType::f64) +
         " : 0";
}

template <class Distribution>
Var lowered(const Draw<Distribution>& op, const Match& match) {
  const DType dtype = compute_dtype(op.type.dtype);
  Code code;
  code.line("const uint64_t key = $bits($bits($bits((uint64_t)x0[0], 1), (uint64_t)x0[1]), 1);");
  code.open_loop("i", op.type.size());
  code.line("const uint64_t bits = $bits(key, (uint64_t)i);");
  code.line("y0[i] = (", type_name(dtype), ")(", draw_from_bits(op.distribution), ");");
  code.close();
  return cast(apply(Verbatim{{op.name(), {dtype, op.type.shape}}, code.text()}, match.inputs), op.type.dtype);
}

template <class... Ops>
std::optional<Vars> lowered_as_one_of(const Match& match) {
  std::optional<Vars> outputs;
  const auto attempt = [&](const auto* op) {
    if (op != nullptr) outputs = Vars{lowered(*op, match)};
  };
  (attempt(op_cast<Ops>(match.op)), ...);
  return outputs;
}

/// Fusion takes neither empty pieces nor pieces that overlap.
std::optional<Vars> with_plain_pieces(const InsertSlices& op, const Match& match) {
  InsertSlices kept{op.kind, {}, op.shape, op.fill};
  Vars pieces;
  Vars empty;
  for (std::size_t i = 0; i < match.inputs.size(); ++i) {
    if (match.inputs[i].size() > 0) kept.regions.push_back(op.regions[i]);
    (match.inputs[i].size() > 0 ? pieces : empty).push_back(match.inputs[i]);
  }
  if (pieces.empty()) return Vars{after(filled(match.inputs[0].graph(), match.outputs[0], op.fill), empty)};
  if (!empty.empty()) return Vars{after(apply(kept, pieces), empty)};
  if (op.is_disjoint(types_of(pieces))) return std::nullopt;
  Var total;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Var one = apply(InsertSlices{op.kind, {op.regions[i]}, op.shape}, pieces[i]);
    total = i == 0 ? one : total + one;
  }
  return Vars{total};
}

std::optional<Vars> lower_node(const Match& match) {
  const Types types = types_of(match.inputs);
  if (types.empty() || match.op->c_code(types)) return std::nullopt;
  if (std::optional<Vars> checks = lowered_as_one_of<Guard, Within, OneHot>(match)) return checks;
  if (has_kernel(match.op, types, match.device) && op_cast<Gather>(match.op) != nullptr)
    return lowered_as_one_of<Gather>(match);
  const Graph& graph = match.inputs[0].graph();
  if (std::ranges::all_of(match.outputs, [](const Type& type) { return type.size() == 0; })) {
    Vars nothing;
    for (const Type& type : match.outputs) nothing.push_back(after(graph.constant(Tensor(type)), match.inputs));
    return nothing;
  }
  if (is_scan(match.op) || !has_kernel(match.op, types, match.device)) return std::nullopt;  // the compiler's own work
  if (print_history_op(match.op, types)) return std::nullopt;
  const bool adds_nothing = op_cast<Sum>(match.op) != nullptr || op_cast<MatMul>(match.op) != nullptr ||
                            op_cast<Convolution>(match.op) != nullptr;
  if (adds_nothing && (types.front().size() == 0 || types.back().size() == 0))
    return Vars{after(filled(graph, match.outputs[0], 0), match.inputs)};
  if (const auto* insertion = op_cast<InsertSlices>(match.op)) return with_plain_pieces(*insertion, match);
  std::optional<Vars> outputs =
      lowered_as_one_of<Print, MatMul, Convolution, Pooling, Draw<Uniform>, Draw<Normal>, Draw<Keep>>(match);
  return outputs ? outputs : match.op->lower(match.inputs);
}

}  // namespace

const Rewrite lower_for_c{"lower for C", lower_node};

}  // namespace cotan::c
