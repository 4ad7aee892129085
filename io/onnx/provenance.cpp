#include <google/protobuf/unknown_field_set.h>

#include <cotan/io/onnx/provenance.hpp>

namespace cotan::detail_ {
namespace {

/// The entry of a message's metadata_props whose key ends as given. They are found by their field number, since the
/// schema that we are built with may be older than they are.
std::string property(const google::protobuf::MessageLite& message, int number, std::string_view key_end) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializeAsString())) return {};
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() != number || field.type() != google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) continue;
    onnx::StringStringEntryProto entry;
    if (entry.ParseFromString(std::string(field.length_delimited())) && entry.key().ends_with(key_end))
      return entry.value();
  }
  return {};
}

/// The names in single quotes, as in Python's "['a', 'b']".
std::vector<std::string> quoted_names(const std::string& text) {
  std::vector<std::string> names;
  std::istringstream stream(text);
  for (std::string name; getline(getline(stream, name, '\''), name, '\'');) names.push_back(name);
  return names;
}

/// The value that a node made in the module, and then those that it read. The record is like
/// "%linear : [num_users=1] = call_function[...](args = (%x, %p_head_weight), kwargs = {})".
std::vector<std::string> recorded_values(const onnx::NodeProto& node) {
  constexpr int of_node = 9;
  std::vector<std::string> names;
  std::istringstream record(property(node, of_node, "fx_node"));
  for (std::string rest; getline(record, rest, '%');) {
    if (!rest.empty()) names.push_back(rest.substr(0, rest.find_first_of(" ,)]}")));
  }
  return names;
}

/// Values are named after their functions, as "exp_2" is.
std::string function_of(const std::string& value) { return value.substr(0, value.find_last_not_of("_0123456789") + 1); }

}  // namespace

bool is_detach(const onnx::NodeProto& node) {
  if (node.op_type() != "Identity") return false;
  const std::vector<std::string> values = recorded_values(node);
  return !values.empty() && function_of(values[0]) == "detach";
}

std::string RoleMark::text() const {
  constexpr std::array roles{"weight", "undecayed weight", "state", "setting"};
  return message("cotan: ", roles.at(static_cast<std::size_t>(role)), frozen ? ", frozen" : "",
                 in_doubt ? ", in doubt" : "");
}

std::optional<RoleMark> RoleMark::read(const std::string& text) {
  for (const Role role : {Role::weight, Role::undecayed_weight, Role::state, Role::setting}) {
    const RoleMark mark{role, text.find(", frozen") != std::string::npos, text.ends_with(", in doubt")};
    if (text.starts_with("cotan: ") && mark.text() == text) return mark;
  }
  return std::nullopt;
}

Provenance::Provenance(const onnx::GraphProto& graph) {
  constexpr int of_value = 4;
  constexpr int of_graph = 16;
  for (const auto* list : {&graph.value_info(), &graph.input()}) {
    for (const onnx::ValueInfoProto& value : *list) {
      if (const std::string kind = property(value, of_value, "InputSpec.kind"); !kind.empty())
        declared_[value.name()] = kind == "PARAMETER" ? Kind::parameter : Kind::other;
      const std::vector<std::string> sources = quoted_names(property(value, of_value, "folded_from"));
      if (!sources.empty()) folded_from_[value.name()] = sources;
    }
  }
  read_signature(property(graph, of_graph, "graph_signature"));
}

// A line is like "p_head_weight: PARAMETER target='head.weight'".
void Provenance::read_signature(const std::string& signature) {
  complete_ = !signature.empty();
  std::istringstream lines(signature);
  for (std::string line; getline(lines, line);) {
    const std::vector<std::string> target = quoted_names(line);
    const std::string alias = line.substr(0, line.find(':'));
    if (line.ends_with(": USER_OUTPUT")) outputs_.insert(alias);
    if (line.ends_with(": USER_INPUT")) inputs_.insert(alias);
    if (target.empty()) continue;
    declared_[alias] = declared_[target[0]] =
        line.find(": PARAMETER ") != std::string::npos ? Kind::parameter : Kind::other;
    targets_[alias] = target[0];
  }
}

Provenance::Kind Provenance::kind_of(const std::string& initializer) const {
  if (const auto found = declared_.find(initializer); found != declared_.end()) return found->second;
  const auto folded = folded_from_.find(initializer);
  if (folded == folded_from_.end()) return Kind::unknown;
  const auto has = [&](Kind kind) {
    return std::ranges::any_of(folded->second, [&](const std::string& source) {
      const auto found = declared_.find(source);
      return found != declared_.end() && found->second == kind;
    });
  };
  if (has(Kind::parameter)) return has(Kind::other) ? Kind::mixture : Kind::parameter;
  return complete_ || has(Kind::other) ? Kind::other : Kind::unknown;
}

std::vector<std::string> Provenance::sources_of(const std::string& initializer) const {
  const auto folded = folded_from_.find(initializer);
  std::vector<std::string> sources;
  if (folded == folded_from_.end()) return sources;
  for (const std::string& source : folded->second) {
    if (declared_.contains(source)) sources.push_back(targets_.contains(source) ? targets_.at(source) : source);
  }
  return sources;
}

// `folded_from` also lists intermediate values, some of which belong to other tensors. So only a function that is known
// to compute counts, and one that is merely unknown does not.
bool Provenance::is_computed(const std::string& initializer) const {
  static const std::set<std::string> arithmetic{
      "abs",        "add",    "clamp",  "cos",    "cumsum", "div",     "einsum", "exp",     "expand",
      "index",      "linear", "log",    "matmul", "mean",   "mm",      "mul",    "neg",     "pow",
      "reciprocal", "relu",   "repeat", "rsqrt",  "rsub",   "sigmoid", "sin",    "softmax", "softplus",
      "sqrt",       "sub",    "sum",    "tanh",   "tril",   "triu",    "where"};
  const auto computes = [&](const std::string& name) {
    return !declared_.contains(name) && arithmetic.contains(function_of(name));
  };
  const auto folded = folded_from_.find(initializer);
  return folded != folded_from_.end() && (computes(initializer) || std::ranges::any_of(folded->second, computes));
}

std::set<std::string> Provenance::tensors_read_by(const onnx::NodeProto& node) const {
  std::set<std::string> names;
  for (const std::string& value : recorded_values(node)) {
    if (targets_.contains(value)) names.insert(targets_.at(value));
  }
  return names;
}

std::set<std::string> Provenance::tensors() const {
  std::set<std::string> names;
  for (const auto& [alias, name] : targets_) names.insert(name);
  return names;
}

std::set<std::string> Provenance::functions_removed_from(const onnx::GraphProto& graph) const {
  std::set<std::string> read = outputs_;
  std::set<std::string> made = inputs_;
  for (const onnx::TensorProto& initializer : graph.initializer()) made.insert(initializer.name());
  for (const onnx::NodeProto& node : graph.node()) {
    const std::vector<std::string> values = recorded_values(node);
    read.insert(values.begin(), values.end());
    if (!values.empty()) made.insert(values[0]);
  }
  std::set<std::string> functions;
  for (const std::string& value : read) {
    if (!made.contains(value) && !declared_.contains(value)) functions.insert(function_of(value));
  }
  return functions;
}

}  // namespace cotan::detail_
