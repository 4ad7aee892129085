#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/io/c/source.hpp>
#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::c {
namespace {

/// As in "main.cpp:12: layer 0: add+relu", with the other layers that a fused step has ops of.
std::string comment_on(const Node& node, const std::string& more = "") {
  std::string text = message(node.origin, node.op->name());
  std::set<std::string> layers{"", node.origin.path ? *node.origin.path : ""};
  for (const detail_::FusedPart& part : detail_::parts_of(node.op)) {
    if (part.origin.path && layers.insert(*part.origin.path).second) text += ", with layer " + *part.origin.path;
  }
  return "/* " + comment_text(text + more) + " */";
}

/// Whether the steps, once inlined, would make a function that is slow to compile and has a large frame.
bool is_crowded(const Schedule& schedule) { return schedule.statements.size() > 200; }

/// Each output is called y0, y1..., and each input x0, x1... unless an output is in its place.
Arrays arrays_of(const Schedule& schedule, const Statement& step) {
  const auto array_of = [&](const Slot& slot, const std::string& name, Index size) {
    const Buffer& buffer = schedule.buffers[slot.buffer];
    Array array{name, buffer.dtype, size, {}, buffer.is_read};
    if (buffer.constant != nullptr && slot.position.is_zero() && buffer.size == size)
      array.constant = {std::shared_ptr<void>(), buffer.constant};
    return array;
  };
  const auto place_of = [&](const Slot& slot) {
    const Buffer& buffer = schedule.buffers[slot.buffer];
    return std::pair(buffer.array, slot.position.plus(buffer.offset));
  };
  Arrays arrays;
  for (const Slot& slot : step.outputs) {
    const auto i = static_cast<Id>(arrays.outputs.size());
    const bool is_scratch = i >= step.node->output_count;
    const Index size =
        is_scratch ? schedule.buffers[slot.buffer].size : step.graph->type(step.node->first_output + i).size();
    arrays.outputs.push_back(array_of(slot, message("y", i), size));
  }
  for (const Slot& slot : step.inputs) {
    const std::size_t i = arrays.inputs.size();
    const Index size = step.graph->type(step.node->inputs[i]).size();
    const auto is_same = [&](const Slot& output) {
      return size > 0 && schedule.buffers[output.buffer].size > 0 && place_of(output) == place_of(slot);
    };
    const auto same = std::ranges::find_if(step.outputs, is_same);
    arrays.inputs.push_back(
        array_of(slot, same != step.outputs.end() ? message("y", same - step.outputs.begin()) : message("x", i), size));
  }
  return arrays;
}

/// The body of a step whose op brings its own `code`, and returns a status.
std::string own_body(const OpPtr& op, const std::string& code, const std::vector<Array>& inputs,
                     const std::vector<Array>& outputs) {
  std::string body;
  if (op_cast<Verbatim>(op) == nullptr) {  // a user's comments may name an array that the code does not use
    for (const Array& array : inputs) body += "  (void)" + array.name + ";\n";
    for (const Array& array : outputs) body += "  (void)" + array.name + ";\n";
  }
  return body + code + (code.ends_with('\n') ? "" : "\n") + "  return 0;\n";
}

/// Each machine's body under its condition, and once where neighbours have the same.
std::string for_each_machine(const StepPrinter& print) {
  std::vector<std::pair<int, std::string>> bodies;
  for (const Machine& machine : machines) {
    Body code;
    print(machine, code);
    if (!bodies.empty() && bodies.back().second == code.text()) bodies.pop_back();
    bodies.emplace_back(machine.vector_bytes, code.text());
  }
  if (bodies.size() == 1) return bodies[0].second;
  std::string text;
  for (const auto& [bytes, body] : bodies)
    text += (bytes == 0 ? "#else" : message(text.empty() ? "#if" : "#elif", " COTAN_VECTOR_BYTES >= ", bytes)) + "\n" +
            body;
  return text + "#endif\n";
}

/// Moves the start of a loop's accesses into the slots, so that steps on different slices can share a function.
void rebase(detail_::Loop& loop, Statement& step, const Arrays& arrays) {
  const auto move = [](auto& accesses, Slot& slot, const auto& uses_it) {
    Index least = std::numeric_limits<Index>::max();
    for (const auto& own : accesses) least = uses_it(own) ? std::min(least, own.access.start) : least;
    if (least == std::numeric_limits<Index>::max()) return;
    for (auto& own : accesses) own.access.start -= uses_it(own) ? least : 0;
    slot.position = slot.position.plus(least);
  };
  for (int i = 0; i < std::ssize(step.inputs); ++i) {
    if (!arrays.inputs[i].constant && arrays.inputs[i].name[0] == 'x')
      move(loop.loads, step.inputs[i],
           [&](const detail_::Loop::Load& load) { return !load.is_output && load.buffer == i; });
  }
  for (int i = 0; i < std::ssize(step.outputs); ++i) {
    if (arrays.outputs[i].size > loop.size())
      move(loop.stores, step.outputs[i], [&](const detail_::Loop::Store& store) {
        return store.output == i && store.combine == detail_::Loop::Combine::assign;
      });
  }
}

/// The body of any other step, if the printer knows its op.
std::optional<std::string> print_step(Statement& step, const Types& types, Arrays& arrays) {
  const OpPtr& op = step.node->op;
  std::optional<detail_::Loop> own = loop_of(op) != nullptr ? std::optional(*loop_of(op)) : std::nullopt;
  if (own) rebase(*own, step, arrays);
  const detail_::Loop* loop = own ? &*own : nullptr;
  if (const Contraction* contraction = contraction_of(op)) {
    const std::string shortcut =
        message("  if (x3[0]) {\n    memcpy(y0, x2, ", arrays.outputs[0].size, " * sizeof *y0);\n    return;\n  }\n");
    return (contraction->is_fallback ? shortcut : "") +
           for_each_machine(contraction_printer(*contraction, loop, arrays));
  }
  if (loop != nullptr)
    return for_each_machine([&](const Machine& machine, Body& code) { print_loop(*loop, arrays, machine, code); });
  if (const auto* scatter = op_cast<Scatter>(op))
    return for_each_machine(
        [&](const Machine& machine, Body& code) { print_scatter(*scatter, arrays, machine, code); });
  if (const auto* attention = op_cast<detail_::CachedAttention>(op))
    return for_each_machine(
        [&](const Machine& machine, Body& code) { print_cached_attention(*attention, types, machine, code); });
  return print_history_op(op, types, !arrays.inputs.empty() && arrays.inputs[0].name == "y0");
}

}  // namespace

std::string Source::constant(const Tensor& value) {
  constexpr Index most_bytes = Index{1} << 28;
  constexpr Index in_a_line = 8;
  const auto [entry, is_new] = constant_names_.try_emplace({value.dtype(), std::string(detail_::bytes_of(value))},
                                                           message("$constant", constant_names_.size()));
  if (!is_new) return entry->second;
  constant_bytes_ += value.type().bytes();
  require(constant_bytes_ <= most_bytes, "the constants take more than ", most_bytes,
          " bytes, which is too much for a C compiler");
  constants_ +=
      message("static const ", type_name(value.dtype()), " ", entry->second, "[", value.size(), "] COTAN_ALIGNED = {");
  for (Index i = 0; i < value.size(); ++i) (constants_ += i % in_a_line == 0 ? "\n  " : " ") += literal(value, i) + ',';
  constants_ += "\n};\n\n";
  return entry->second;
}

std::string Source::address(const Schedule& schedule, const Slot& slot) {
  const Buffer& buffer = schedule.buffers[slot.buffer];
  if (buffer.size == 0) return "NULL";
  const std::string array = buffer.constant != nullptr ? constant(*buffer.constant) : buffer.array;
  const Position offset = slot.position.plus(buffer.offset);
  return offset.is_zero() ? array : message(array, " + ", offset);
}

std::string Source::function(const std::string& result, const std::vector<std::string>& parameters,
                             const std::string& body) {
  const std::string rest =
      "(" + (parameters.empty() ? "void" : detail_::join_list(parameters)) + ") {\n" + body + "}\n\n";
  const auto [entry, is_new] = function_names_.try_emplace(rest, message("$step", function_names_.size()));
  if (is_new) functions_ += "static " + result + " " + entry->second + rest;
  return entry->second;
}

void Source::add_step(const Schedule& schedule, Statement step, bool is_repeated, Code& code) {
  const OpPtr& op = step.node->op;
  Arrays arrays = arrays_of(schedule, step);
  const auto& [inputs, outputs] = arrays;
  const Types types = step.graph->input_types(*step.node);
  const std::optional<std::string> own = op->c_code(types);
  const std::optional<std::string> printed =
      own ? own_body(op, *own, inputs, outputs) : print_step(step, types, arrays);
  if (!printed) {
    problems_.insert(message(step.node->origin, op->name()));
    return;
  }
  const std::string& body = *printed;

  // Large steps stay apart. GCC 12 misreads the `restrict` of the others once it has inlined them.
  const auto is_long = [](const Array& array) { return array.size > 512; };
  const bool is_large = std::ranges::any_of(outputs, is_long);
  const std::string pointer = is_large ? "* COTAN_RESTRICT " : "* ";
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array& input = inputs[i];
    if (input.name[0] != 'x' || !mentions(body, input.name)) continue;
    parameters.push_back("const " + type_name(input.dtype) + pointer + input.name);
    arguments.push_back(input.constant && input.size > 0 ? constant(*input.constant)
                                                         : address(schedule, step.inputs[i]));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!mentions(body, outputs[i].name)) continue;
    parameters.push_back(type_name(outputs[i].dtype) + pointer + outputs[i].name);
    arguments.push_back(address(schedule, step.outputs[i]));
  }
  const bool is_apart = is_large || (is_crowded(schedule) && !is_repeated);
  // A recurrence waits for each of its steps, and a compiler does not by itself inline one that several loops share.
  const std::string result = message(is_apart ? "COTAN_APART " : is_repeated ? "inline " : "", own ? "int" : "void");
  const std::string call = function(result, parameters, body) + "(" + detail_::join_list(arguments) + ")";
  code.line(comment_on(*step.node));
  own ? code.line("if ((status = ", call, ") != 0) return status;") : code.line(call, ";");
}

void Source::add_straight(const Schedule& schedule, const Statement& run, Code& code) {
  std::vector<std::string> arguments;
  for (const std::vector<Slot>* slots : {&run.inputs, &run.outputs}) {
    for (const Slot& slot : *slots) arguments.push_back(address(schedule, slot));
  }
  code.line(comment_on(*run.node, message(", and ", run.count - 1, " more steps")));
  code.line(function(run.count > 8 ? "COTAN_APART void" : "void", run.parameters, run.text), "(",
            detail_::join_list(arguments), ");");
}

std::string Source::body_of(const Schedule& schedule) {
  Code code;
  int open_loops = 0;
  for (const Statement& statement : schedule.statements) {
    const std::string& time = statement.counter;
    switch (statement.kind) {
      case Statement::Kind::step: add_step(schedule, statement, open_loops > 0, code); break;
      case Statement::Kind::straight: add_straight(schedule, statement, code); break;
      case Statement::Kind::copy:
        code.line("memcpy(", address(schedule, statement.outputs[0]), ", ", address(schedule, statement.inputs[0]),
                  ", ", statement.count, " * sizeof(", type_name(schedule.buffers[statement.inputs[0].buffer].dtype),
                  "));");
        break;
      case Statement::Kind::begin_loop:
        ++open_loops;
        code.line(comment_on(*statement.node));
        statement.reverse ? code.open("for (int ", time, " = ", statement.count - 1, "; ", time, " >= 0; --", time, ")")
                          : code.open_loop(time, statement.count);
        break;
      case Statement::Kind::end_loop: --open_loops; code.close();
    }
  }
  return code.text();
}

std::string Source::definitions() const {
  std::string list;
  for (const std::string& problem : problems_) list += "\n  " + problem;
  require(
      list.empty(),
      "these ops cannot be exported, as they have no const member lower(const Vars&) or c_code(const Types&):", list);
  return constants_ + helpers_for(functions_) + functions_;
}

}  // namespace cotan::c
