#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/c/lowering.hpp>
#include <cotan/io/c/steps.hpp>
#include <cotan/io/c/text.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/print.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/nodes/top_k.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::c {
namespace {

using namespace detail_;
using c::lowered;  // those of lowering.hpp, which the overloads below would hide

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
Var checked_value(const Var& value, Var condition, const std::string& label, Status status = bad_data) {
  if (condition.size() > 16) condition = equal(max(cast(~condition, DType::f32)), 0);  // in the loop that computes it
  Code code;
  code.line("uint8_t holds = 1;");
  code.line("for (int i = 0; i < ", condition.size(), "; ++i) holds &= x1[i];");
  code.line("if (!holds) return ", int{status}, ";");
  return apply(Verbatim{{label, value.type()}, code.text() + copy_of(value)}, value, condition);
}

Var lowered(const Guard& op, const Match& match) {
  return checked_value(match.inputs[0], match.inputs[1], op.label + ", which fails if " + op.reason,
                       op.is_of_finiteness ? not_finite : bad_data);
}

Var lowered(const Within& op, const Match& match) { return in_range(match.inputs[0], 0, op.last, op.label); }

Var lowered(const OneHot& op, const Match& match) {
  const Var labels = in_range(match.inputs[0], 0, op.classes - 1, "a check of the labels");
  const DType dtype = op.classes <= 1 << 24 ? DType::f32 : DType::f64;  // since integers have no vectors
  return reshape(equal(cast(reshape(labels, {labels.size(), 1}), dtype), arange(labels.graph(), op.classes, dtype)),
                 match.outputs[0].shape);
}

Var lowered(const Print& /*op*/, const Match& match) { return match.inputs[0]; }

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

Vars as_list(const Var& one) { return {one}; }
Vars as_list(Vars all) { return all; }

template <class... Ops>
std::optional<Vars> lowered_as_one_of(const Match& match) {
  std::optional<Vars> outputs;
  const auto attempt = [&](const auto* op) {
    if (op != nullptr) outputs = as_list(lowered(*op, match));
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
  if (print_history_op(match.op, types) || op_cast<CachedAttention>(match.op) != nullptr) return std::nullopt;
  const bool adds_nothing = op_cast<Sum>(match.op) != nullptr || op_cast<MatMul>(match.op) != nullptr ||
                            op_cast<Convolution>(match.op) != nullptr;
  if (adds_nothing && (types.front().size() == 0 || types.back().size() == 0))
    return Vars{after(filled(graph, match.outputs[0], 0), match.inputs)};
  if (const auto* insertion = op_cast<InsertSlices>(match.op)) return with_plain_pieces(*insertion, match);
  std::optional<Vars> outputs = lowered_pass(match);
  if (!outputs) outputs = scattered_onto(match);
  if (!outputs)
    outputs = lowered_as_one_of<Print, MatMul, FusedAttention, SumRows, TopPositions, CumulativeSum, Convolution,
                                Pooling, Draw<Uniform>, Draw<Normal>, Draw<Keep>>(match);
  return outputs ? outputs : match.op->lower(match.inputs);
}

std::optional<Vars> take_apart(const Match& match) {
  const OpPtr& op = match.op;
  const bool has_rows = op_cast<SoftmaxOp>(op) != nullptr || op_cast<FusedAttentionGradient>(op) != nullptr;
  return has_rows && has_kernel(op, types_of(match.inputs), match.device) ? op->lower(match.inputs) : std::nullopt;
}

}  // namespace

Var filled(const Graph& graph, const Type& type, double value) {
  return broadcast_to(graph.constant(value, type.dtype), type.shape);
}

Var walk(const std::string& label, const Type& result, const Loop& loop, const Var& x) {
  const Printed printed{label, result};
  return apply(Walk{printed, loop}, x);
}

Var in_range(const Var& indices, Index first, Index last, const std::string& label) {
  if (const auto* known = made_by<Constant>(indices)) {
    const auto is_inside = [&](Index i) { return first <= i && i <= last; };
    if (std::all_of(known->value.view<Index>().begin(), known->value.view<Index>().end(), is_inside)) return indices;
  }
  return checked_value(indices, (indices >= first) & (indices <= last), label);
}

const Rewrite take_apart_for_c{"take apart for C", take_apart};
const Rewrite lower_for_c{"lower for C", lower_node};

}  // namespace cotan::c
