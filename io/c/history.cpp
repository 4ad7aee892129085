// The ops of a stream's history as C. Steps are counted from now - capacity, which lies in the ring's row `head`.
#include <cotan/io/c/steps.hpp>
#include <cotan/ops/nodes/history.hpp>
#include <numeric>

namespace cotan::c {
namespace {

std::string ring_row(const std::string& step, Index capacity) {
  return message("(int)((uint64_t)", step, " % ", capacity, ")");
}

std::string print_recall(const detail::Recall& op, const Types& inputs) {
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

/// A query's weights are in y1.
std::string print_cached_attention(const detail::CachedAttention& op, const Types& inputs) {
  const std::string real = type_name(inputs[0].dtype);
  const bool is_single = inputs[0].dtype == DType::f32;
  const char* fma = is_single ? "$fmaf(" : "$fma(";
  const Index steps = inputs[0].shape[1];
  const Index capacity = inputs[3].shape[1];
  const Index depth = inputs[0].shape[2] / op.heads;
  const Index outputs = inputs[2].shape[2] / op.heads;
  const Index lanes = std::gcd(depth, Index{8});
  const auto at = [&](int input, Index rows, const std::string& row) {
    return message("x", input, " + ((sample * ", rows, " + ", row, ") * ", op.heads, " + part) * ",
                   inputs[input].shape[2] / op.heads);
  };
  Code code;
  const auto open_loop_over = [&](int input) {
    code.open("for (int step = first; step < end; ++step)");
    const std::string own = at(input, steps, message("step - ", capacity));
    const std::string held = at(input + 2, capacity, "step + (step < wrap ? head : -wrap)");
    code.line("const ", real, "* row = ", capacity > 0 ? message("step < ", capacity, " ? ", held, " : ") : "", own,
              ";");
  };
  if (capacity > 0) code.line("const int head = ", ring_row("x5[0]", capacity), ", wrap = ", capacity, " - head;");
  code.line("const int oldest = x5[0] < ", capacity, " ? ", capacity, " - (int)x5[0] : 0;");
  code.open_loop("sample", inputs[0].shape[0]);
  code.open_loop("part", op.heads);
  code.open_loop("i", steps);
  code.line("const int first = i > oldest ? i : oldest, end = i + ", capacity + 1, ";");
  code.line(real, " top = -INFINITY, total = 0, sum[", outputs, "] = {0};");
  open_loop_over(1);
  code.line(real, " dot[", lanes, "] = {0};");
  code.open("for (int k = 0; k < ", depth, "; k += ", lanes, ")");
  code.line("for (int j = 0; j < ", lanes, "; ++j) dot[j] = ", fma, "(", at(0, steps, "i"),
            ")[k + j], row[k + j], dot[j]);");
  code.close();
  for (Index half = lanes / 2; half > 0; half /= 2)
    code.line("for (int j = 0; j < ", half, "; ++j) dot[j] += dot[j + ", half, "];");
  code.line("y1[step] = dot[0] * ", literal(op.scale, inputs[0].dtype), ";");
  code.line("top = y1[step] > top ? y1[step] : top;");
  code.close();
  code.line("if (top == -INFINITY) top = 0;");
  code.line("for (int step = first; step < end; ++step) y1[step] = ", is_single ? "$expf" : "exp", "(y1[step] - top);");
  open_loop_over(2);
  code.line("total += y1[step];");
  code.line("for (int k = 0; k < ", outputs, "; ++k) sum[k] = ", fma, "y1[step], row[k], sum[k]);");
  code.close();
  code.line("if (total == 0) total = 1;");
  code.line("for (int k = 0; k < ", outputs, "; ++k) y0[((sample * ", steps, " + i) * ", op.heads, " + part) * ",
            outputs, " + k] = sum[k] / total;");
  code.close(3);
  return code.text();
}

}  // namespace

std::optional<std::string> print_history_op(const OpPtr& op, const Types& inputs, bool in_place) {
  if (const auto* recall = op_cast<detail::Recall>(op)) return print_recall(*recall, inputs);
  if (op_cast<detail::Record>(op) != nullptr) return print_record(inputs, in_place);
  if (const auto* attention = op_cast<detail::CachedAttention>(op)) return print_cached_attention(*attention, inputs);
  return std::nullopt;
}

}  // namespace cotan::c
