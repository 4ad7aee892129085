// The ops that find or follow indices.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/c/lowering.hpp>
#include <cotan/io/c/steps.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/top_k.hpp>

namespace cotan::c {
namespace {

using namespace detail_;

std::string row_number(const Lookup& sizes, const std::string& indices) {
  return message("const int row = (int)", indices, "[i]",
                 sizes.lowest < 0 ? message(" + (", indices, "[i] < 0 ? ", sizes.size, " : 0);") : ";");
}

Position in_table(const Lookup& sizes) {
  return Position().plus("block", sizes.size * sizes.inner).plus("row", sizes.inner);
}
Position in_list(const Lookup& sizes) {
  return Position().plus("block", sizes.count * sizes.inner).plus("i", sizes.inner);
}

Var scattered(const Var& values, const Var& indices, const Lookup& sizes, const Type& type, const std::string& label) {
  return apply(Scatter{{label, type}, sizes}, filled(values.graph(), type, 0), values, indices);
}

}  // namespace

Var lowered(const Gather& op, const Match& match) {
  const Lookup sizes = op.lookup(types_of(match.inputs));
  const Type& type = match.outputs[0];
  const Var indices = in_range(match.inputs[1], sizes.lowest, sizes.size - 1, "a check of the indices");
  if (sizes.scatter && type.size() > 0) return scattered(match.inputs[0], indices, sizes, type, op.name());
  Code code;
  code.open_loop("block", sizes.outer);
  code.open_loop("i", sizes.count);
  code.line(row_number(sizes, "x1"));
  code.line("memcpy(y0 + (", in_list(sizes), "), x0 + (", in_table(sizes), "), ", sizes.inner, " * sizeof *y0);");
  code.close(2);
  return apply(Verbatim{{op.name(), type}, type.size() > 0 ? code.text() : ""}, match.inputs[0], indices);
}

void print_scatter(const Scatter& op, const Arrays& arrays, const Machine& machine, Body& code) {
  const Lookup& sizes = op.lookup;
  const DType dtype = op.result.dtype;
  if (arrays.inputs[0].name != "y0") code.line("memcpy(y0, x0, ", op.result.size(), " * sizeof *y0);");
  if (sizes.count == 0) return;
  code.open_loop("block", sizes.outer);
  code.open_loop("i", sizes.count);
  code.line(row_number(sizes, arrays.inputs[2].name));
  code.line(type_name(dtype), "* to = y0 + (", in_table(sizes), ");");
  code.line("const ", type_name(dtype), "* from = x1 + (", in_list(sizes), ");");
  const Access row = Access::dense(sizes.inner);
  const Loop add{{{0, dtype, row}, {1, dtype, row}},
                 {{functors::All::position<functors::Add>(), dtype, dtype, {0, 1}, 2}},
                 {{0, 2, row}}};
  const Array to{"to", dtype, sizes.inner};
  print_loop(add, {{to, {"from", dtype, sizes.inner}}, {to}}, machine, code);
  code.close_block();
  code.close_block();
}

// The rows are listed as they first appear. `latest` is the place of each, and counts only if the list there agrees, so
// it needs no clearing.
Vars lowered(const SumRows& op, const Match& match) {
  Lookup sizes = op.scatter.lookup(types_of(match.inputs));
  const Index count = sizes.count;
  Code code;
  code.line("int64_t found = 0, *rows = y0 + ", count, ", *latest = rows + ", count, ";");
  code.open_loop("i", count);
  code.line(row_number(sizes, "x0"));
  code.line(
      "if ((uint64_t)latest[row] >= (uint64_t)found || rows[latest[row]] != row) rows[latest[row] = found++] = row;");
  code.line("y0[i] = latest[row];");
  code.close();
  code.line("while (found < ", count, ") rows[found++] = ", sizes.size, ";");
  const Var indices = in_range(match.inputs[1], sizes.lowest, sizes.size - 1, "a check of the indices");
  const Var lists = apply(Verbatim{{op.name(), {DType::i64, {2 * count + sizes.size}}}, code.text()}, indices);
  sizes.size = count;
  return {scattered(match.inputs[0], slice(lists, 0, {0, count}), sizes, match.outputs[0], op.name()),
          slice(lists, 0, {count, 2 * count})};
}

std::optional<Vars> scattered_onto(const Match& match) {
  if (!is_map<functors::Add>(match.op) || match.inputs[0].type() != match.inputs[1].type()) return std::nullopt;
  const Var& term = match.inputs[1];
  if (made_by<Scatter>(term) == nullptr || !match.used_once(term) || !made_by<Scatter>(term)->is_onto_zeros)
    return std::nullopt;
  Scatter op = *made_by<Scatter>(term);
  op.is_onto_zeros = false;
  return Vars{apply(op, match.inputs[0], term.input(1), term.input(2))};
}

/// The best so far stand in order, and most elements lose to the last of them at once. NaN is the largest.
Var lowered(const TopPositions& op, const Match& match) {
  const Var& x = match.inputs[0];
  const std::string type = type_name(x.dtype());
  Code code;
  code.open("for (int row = 0; row < ", x.size() / x.size(-1), "; ++row, x0 += ", x.size(-1), ", y0 += ", op.k, ")");
  code.line(type, " last = 0;");
  code.open_loop("i", x.size(-1));
  code.line("while (i >= ", op.k, " && i + 4 < ", x.size(-1),
            " && x0[i] <= last && x0[i + 1] <= last && x0[i + 2] <= last && x0[i + 3] <= last) i += 4;");
  code.line("const ", type, " x = x0[i];");
  code.line("if (i >= ", op.k, " && (x <= last || last != last)) continue;");
  code.line("int place = i < ", op.k, " ? i : ", op.k - 1, ";");
  code.line("for (; place > 0 && !(x <= x0[y0[place - 1]]) && x0[y0[place - 1]] == x0[y0[place - 1]]; --place)");
  code.line("  y0[place] = y0[place - 1];");
  code.line("y0[place] = i;");
  code.line("if (i >= ", op.k - 1, ") last = x0[y0[", op.k - 1, "]];");
  code.close(2);
  return apply(Verbatim{{TopPositions::name(), match.outputs[0]}, code.text()}, x);
}

Var lowered(const CumulativeSum& op, const Match& match) {
  const Type& type = match.outputs[0];
  const Index steps = type.shape[op.axis];
  const Index inner = strides_of(type.shape)[op.axis];
  const std::string total = is_floating(type.dtype) ? "double" : "uint64_t";
  const Position place = Position(op.reverse ? (steps - 1) * inner : 0)
                             .plus("block", steps * inner)
                             .plus("i", 1)
                             .plus("step", op.reverse ? -inner : inner);
  Code code;
  code.open_loop("block", type.size() / steps / inner);
  code.open_loop("i", inner);
  code.line(total, " total = 0;");
  code.open_loop("step", steps);
  code.line("y0[", place, "] = (", type_name(type.dtype), ")(total += (", total, ")x0[", place, "]);");
  code.close(3);
  return apply(Verbatim{{CumulativeSum::name(), type}, code.text()}, match.inputs);
}

}  // namespace cotan::c
