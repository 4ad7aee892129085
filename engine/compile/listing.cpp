// A plan as text.
#include <cotan/engine/compile/plan.hpp>

namespace cotan::detail {
namespace {

/// As in "f32[32,10] @4096".
std::string buffer_text(const Plan& plan, Id number, const Type* type) {
  const Plan::Buffer& buffer = plan.buffers[number];
  if (buffer.place == Plan::Place::parameter) return message("'", plan.parameters[buffer.offset].name(), "'");
  const Type& shown = type != nullptr ? *type : plan.graph.type(buffer.value);
  if (buffer.place == Plan::Place::constant) return message(shown, " constant");
  return message(shown, buffer.place == Plan::Place::kept ? " kept@" : " @", buffer.offset);
}

/// `types` is empty, or says what the buffers hold here, which after a view is not what they were made for.
std::string buffers_text(const Plan& plan, std::span<const Id> buffers, const Types& types) {
  std::string text;
  for (std::size_t i = 0; i < buffers.size(); ++i)
    text += (i > 0 ? ", " : "") + buffer_text(plan, buffers[i], types.empty() ? nullptr : &types[i]);
  return text;
}

}  // namespace

std::string Plan::describe(const Step& step) const {
  if (step.node == nullptr) return names[step.name];
  constexpr std::size_t shown = 3;
  if (step.node->inputs.size() <= shown) return graph.describe(*step.node);
  Types types = graph.input_types(*step.node);
  types.resize(shown - 1);
  return message(step.node->origin, step.node->op->name(), "(", types, " and ", step.inputs - types.size(), " more)");
}

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  constexpr std::array stage_names{"prologue", "forward", "commit", "backward"};
  stream << "arena " << plan.arena_bytes << " bytes, kept " << plan.kept_bytes << " bytes\n";
  for (const Stage stage : all_stages) {
    if (!plan.steps(stage).empty()) stream << stage_names.at(static_cast<std::size_t>(stage)) << ":\n";
    for (const Plan::Step& step : plan.steps(stage)) {
      const Node* node = step.node;
      stream << "  "
             << buffers_text(plan, plan.outputs_of(step), node != nullptr ? plan.graph.output_types(*node) : Types())
             << (step.outputs > 0 ? " = " : "") << (step.is_view ? "view " : "")
             << (node != nullptr ? node->op->name() : plan.names[step.name]) << "("
             << buffers_text(plan, plan.inputs_of(step), node != nullptr ? plan.graph.input_types(*node) : Types())
             << ")";
      std::string origin = node != nullptr ? message(node->origin) : "";
      origin.erase(origin.find_last_not_of(": ") + 1);
      stream << (origin.empty() ? "" : "  # ") << origin << '\n';
    }
  }
  return stream;
}

}  // namespace cotan::detail
