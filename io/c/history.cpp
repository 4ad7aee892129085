// The ops of a stream's history as C. Steps are counted from now - capacity, which lies in the ring's row `head`.
#include <cotan/io/c/steps.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::c {
namespace {

std::string ring_row(const std::string& step, Index capacity) {
  return message("(int)((uint64_t)", step, " % ", capacity, ")");
}

std::string print_recall(const detail_::Recall& op, const Types& inputs) {
  const Index steps = inputs[0].shape[1];
  const Index width = inputs[0].shape[2];
  const Index capacity = inputs[1].shape[1];
  const auto [outer, inner] = op.axes_of_rows();
  const std::string next = message("; step += ", inner.step, ", to += ", inner.pitch * width, ")");
  const auto row = [&](Index rows, const std::string& shift) {
    return message("(repeat * ", rows, " + step", shift, ") * ", width);
  };
  Code code;
  const auto copy_run = [&](const std::string& limit, const std::string& from) {
    code.line("for (; step < end", limit, next, " memcpy(y0 + to, ", from, ", ", width, " * sizeof *y0);");
  };
  if (capacity > 0) code.line("const int head = ", ring_row("x2[0]", capacity), ", wrap = ", capacity, " - head;");
  code.open_loop("repeat", inputs[0].shape[0]);
  code.open_loop("i", outer.size);
  code.line("int step = i * ", outer.step, ", to = (repeat * ", op.count * op.taps, " + i * ", outer.pitch, ") * ",
            width, ";");
  code.line("const int end = step + ", (inner.size - 1) * inner.step + 1, ";");
  if (capacity > 0) {
    code.open("for (; x2[0] < ", capacity, " && step < end && step < wrap", next);
    code.line("for (int k = 0; k < ", width, "; ++k) y0[to + k] = x3[",
              inputs[3].rank() == 0 ? "0" : row(capacity, " + head") + " + k", "];");
    code.close();
    copy_run(" && step < wrap", "x1 + " + row(capacity, " + head"));
    copy_run(message(" && step < ", capacity), "x1 + " + row(capacity, " - wrap"));
  }
  if (steps > 0) copy_run("", "x0 + " + row(steps, message(" - ", capacity)));
  code.close(2);
  return code.text();
}

std::string print_record(const Types& inputs, bool in_place) {
  const Index capacity = inputs[0].shape[1];
  const Index width = inputs[0].shape[2];
  const Index steps = inputs[1].shape[1];
  Code code;
  if (!in_place) code.line("memcpy(y0, x0, ", inputs[0].size(), " * sizeof *y0);");
  if (steps == 0) return code.text();
  code.line("const int count = x3[0] < 0 ? 0 : x3[0] < ", steps, " ? (int)x3[0] : ", steps, ";");
  code.line("const int head = ", ring_row("x2[0]", capacity), ";");
  code.open_loop("repeat", inputs[0].shape[0]);
  code.open("for (int step = 0, row = head; step < count; ++step, row = row + 1 < ", capacity, " ? row + 1 : 0)");
  code.line("memcpy(y0 + (repeat * ", capacity, " + row) * ", width, ", x1 + (repeat * ", steps, " + step) * ", width,
            ", ", width, " * sizeof *y0);");
  code.close(2);
  return code.text();
}

}  // namespace

// A query's weights are in y1.
void print_cached_attention(const detail_::CachedAttention& op, const Types& inputs, const Machine& machine,
                            Body& code) {
  const DType dtype = inputs[0].dtype;
  const std::string real = type_name(dtype);
  const Index steps = inputs[0].shape[1];
  const Index capacity = inputs[3].shape[1];
  const int width = machine.lanes(dtype);
  const auto features = [&](int input) { return inputs[input].shape[2] / op.heads; };
  const auto at = [&](const std::string& array, int like, Index rows, const std::string& row) {
    return message(array, " + ((sample * ", rows, " + ", row, ") * ", op.heads, " + part) * ", features(like));
  };
  const auto open_loop_over = [&](int input) {
    code.open_block("for (int step = first; step < end; ++step)");
    const std::string own = at(message("x", input), input, steps, message("step - ", capacity));
    const std::string held = at(message("x", input + 2), input, capacity, "step + (step < wrap ? head : -wrap)");
    code.line("const ", real, "* row = ", capacity > 0 ? message("step < ", capacity, " ? ", held, " : ") : "", own,
              ";");
  };
  const auto variable = [&](const char* name) { return Value::variable({dtype}, name); };
  const std::vector<Axis> along{{1, {1, 1, 1, 1}, true}};
  Nest nest(code, {{"query", dtype}, {"row", dtype}, {"result", dtype}, {"(y1 + step)", dtype}}, along);
  const Block origin = nest.origin();

  if (capacity > 0) code.line("const int head = ", ring_row("x5[0]", capacity), ", wrap = ", capacity, " - head;");
  code.line("const int oldest = x5[0] < ", capacity, " ? ", capacity, " - (int)x5[0] : 0;");
  code.open_loop("sample", inputs[0].shape[0]);
  code.open_loop("part", op.heads);
  code.open_loop("i", steps);
  code.line("const int first = i > oldest ? i : oldest, end = i + ", capacity + 1, ";");
  code.line("const ", real, "* query = ", at("x0", 0, steps, "i"), ";");
  code.line(real, " top = -INFINITY, total = 0, *result = ", at("y0", 2, steps, "i"), ";");
  open_loop_over(1);
  const int lanes = lanes_for(features(0), width, dtype);
  Value dot = Value(0, dtype).spread(lanes);
  for (const Piece piece : Block{{}, 0, features(0)}.pieces(lanes, dtype, true))
    dot = fma(nest.load(0, origin, piece, true), nest.load(1, origin, piece, true), dot);
  code.line("y1[step] = ", code.name_of(fold_lanes(dot, std::plus()) * Value(op.scale, dtype)), ";");
  code.line("top = y1[step] > top ? y1[step] : top;");
  code.close_block();
  code.line("if (top == -INFINITY) top = 0;");
  code.open_block();
  code.line("int step = first;");
  for (const int count : width > 1 ? std::vector{width, 1} : std::vector{1}) {
    code.open_block(message("for (; step + ", count, " <= end; step += ", count, ")"));
    nest.store(3, origin, {0, count, count}, call("exp", {nest.load(3, origin, {0, count, count}) - variable("top")}));
    code.close_block();
  }
  code.close_block();

  const std::vector<Piece> outputs = Block{{}, 0, features(2)}.pieces(width, dtype, false);
  Accumulators sums;
  for (const Piece piece : outputs) sums.sums.push_back(Value(0, dtype).spread(piece.lanes));
  sums.assign(code);
  open_loop_over(2);
  code.line("total += y1[step];");
  for (std::size_t i = 0; i < outputs.size(); ++i)
    sums.sums[i] = fma(variable("y1[step]"), nest.load(1, origin, outputs[i]), sums.sums[i]);
  sums.assign(code);
  code.close_block();
  code.line("if (total == 0) total = 1;");
  for (std::size_t i = 0; i < outputs.size(); ++i) nest.store(2, origin, outputs[i], sums.sums[i] / variable("total"));
  for (int loop = 0; loop < 3; ++loop) code.close_block();
}

std::optional<std::string> print_history_op(const OpPtr& op, const Types& inputs, bool in_place) {
  if (const auto* recall = op_cast<detail_::Recall>(op)) return print_recall(*recall, inputs);
  if (op_cast<detail_::Record>(op) != nullptr) return print_record(inputs, in_place);
  return std::nullopt;
}

}  // namespace cotan::c
