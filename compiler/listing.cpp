// A plan as text.
#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/compiler/plan.hpp>
#include <cotan/compiler/planned.hpp>

namespace cotan::detail_ {
namespace {

/// As in "f32[32,10] @4096".
std::string buffer_text(const Plan& plan, Id number, const Type* type) {
  const Plan::Buffer& buffer = plan.buffers[number];
  if (buffer.place == Plan::Place::parameter) return message("'", plan.parameters[buffer.offset].name(), "'");
  const Type& shown = type != nullptr ? *type : plan.graph.type(buffer.value);
  if (buffer.place == Plan::Place::constant) return message(shown, " constant");
  if (buffer.place == Plan::Place::loop) return message(shown, " loop", buffer.offset);
  return message(shown, buffer.place == Plan::Place::kept ? " kept@" : " @", buffer.offset);
}

/// `types` is empty, or says what the buffers hold here, which after a view is not what they were made for.
std::string buffers_text(const Plan& plan, std::span<const Id> buffers, const Types& types) {
  std::string text;
  for (std::size_t i = 0; i < buffers.size(); ++i)
    text += (i > 0 ? ", " : "") + buffer_text(plan, buffers[i], types.empty() ? nullptr : &types[i]);
  return text;
}

std::string without_colon(const Origin& origin) {
  const std::string text = message(origin);
  return text.substr(0, text.find_last_not_of(": ") + 1);
}

/// For a fused op, the user's lines beside its first.
std::string other_lines(const Node& node) {
  constexpr std::size_t shown = 5;
  std::vector<std::string> lines;
  for (const FusedPart& part : parts_of(node.op)) {
    const Line& line = part.origin.line;
    const bool same_file = std::string_view(line.file_name()) == node.origin.line.file_name();
    if (same_file && line.line() == node.origin.line.line()) continue;
    const std::string text = same_file ? message(line.line()) : without_colon(Origin{line});
    if (std::ranges::count(lines, text) == 0) lines.push_back(text);
  }
  std::string list;
  for (std::size_t i = 0; i < std::min(lines.size(), shown); ++i) list += (i == 0 ? ", also at " : ", ") + lines[i];
  return lines.size() > shown ? list + ", ..." : list;
}

std::string indented(const std::string& text) {
  std::istringstream lines(text);
  std::string result;
  for (std::string line; std::getline(lines, line);) result += "    " + line + '\n';
  return result;
}

/// The plans that an op repeats. Most have none.
std::string body_text(const OpPtr& op) {
  if (const auto* scan = op_cast<PlannedScan>(op))
    return message(scan->length, " steps", scan->reverse ? " in reverse: " : ": ", *scan->body);
  const auto* tiled = op_cast<Tiles>(op);
  std::string text;
  for (std::size_t body = 0; tiled != nullptr && body < tiled->bodies.size(); ++body)
    text += message(std::ranges::count(tiled->tiles, body, &Tiles::Tile::body), " tiles: ", *tiled->bodies[body]);
  return text;
}

std::string step_text(const Plan& plan, const Plan::Step& step) {
  const Node* node = step.node;
  const Types outputs = node != nullptr ? plan.graph.output_types(*node) : Types();
  const Types inputs = node != nullptr ? plan.graph.input_types(*node) : Types();
  const std::string origin = node != nullptr ? without_colon(node->origin) + other_lines(*node) : "";
  return message("  ", buffers_text(plan, plan.outputs_of(step), outputs), step.outputs > 0 ? " = " : "",
                 step.is_view ? "view " : "", node != nullptr ? node->op->name() : plan.names[step.name], "(",
                 buffers_text(plan, plan.inputs_of(step), inputs), ")", origin.empty() ? "" : "  # ", origin, "\n",
                 node != nullptr ? indented(body_text(node->op)) : "");
}

}  // namespace

std::string Plan::describe(const Step& step) const {
  if (step.node == nullptr) return names[step.name];
  constexpr Id shown = 2;
  Types types = graph.input_types(*step.node);
  types.resize(std::min(step.inputs, shown));
  return message(step.node->origin, step.node->op->name(), "(", types, step.inputs > shown ? ", ...)" : ")",
                 other_lines(*step.node));
}

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  constexpr std::array stage_names{"prologue", "forward", "commit", "backward"};
  stream << "arena " << plan.arena_bytes << " bytes, kept " << plan.kept_bytes << " bytes\n";
  for (const Stage stage : all_stages) {
    if (!plan.steps(stage).empty()) stream << stage_names.at(static_cast<std::size_t>(stage)) << ":\n";
    for (const Plan::Step& step : plan.steps(stage)) stream << step_text(plan, step);
  }
  return stream;
}

}  // namespace cotan::detail_
