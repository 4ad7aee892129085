// Whether a graph for all sizes is right at one size. It cannot be compared as it is with the graph that was written
// for that size, which has numbers for its formulas, and lacks each reshape, slice or sum that does nothing there. So
// both are imported at that size and written again, which folds the formulas and drops such nodes.
#include <cotan/engine/detail/context.hpp>
#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/onnx/builder.hpp>
#include <cotan/io/onnx/open_sizes.hpp>
#include <unordered_map>

namespace cotan::detail_ {
namespace {

/// Value numbering: a number for each value that depends on how it is computed, and not on names or the order of nodes.
class Numbering {
 public:
  explicit Numbering(const ExportedGraph& written) : written_(written) {
    // Each trace makes its own copies of some statistics.
    for (const auto& [name, parameter] : written.initializers)
      set(name, parameter.role() == Role::state ? contents_of(parameter.value()) : message(parameter.identity()));
  }

  /// The numbers of its outputs.
  std::string of(const onnx::GraphProto& graph, int depth = 0) {
    for (int i = 0; i < graph.input_size(); ++i) set(graph.input(i).name(), message("input ", depth, " ", i));
    for (const onnx::NodeProto& node : graph.node()) {
      if (node.op_type() == "Reshape" || node.op_type() == "Identity") {
        numbers_[node.output(0)] = numbers_.at(node.input(0));
        continue;
      }
      const std::string recipe = recipe_of(node, depth);
      for (int i = 0; i < node.output_size(); ++i) set(node.output(i), recipe + std::to_string(i));
    }
    std::string numbers;
    for (const onnx::ValueInfoProto& output : graph.output()) numbers += number_of(output.name());
    return numbers;
  }

 private:
  static std::string contents_of(const Tensor& value) { return message(value.dtype(), bytes_of(value)); }

  std::string number_of(const std::string& name) const {
    if (name.empty()) return "none ";
    const Shape& shape = written_.shapes.at(name);
    return message(shape, shape.contains(0) ? 0 : numbers_.at(name), " ");
  }

  /// The number stands for the elements, and not for their shape.
  void set(const std::string& name, const std::string& recipe) { numbers_[name] = std::hash<std::string>()(recipe); }

  // A large tensor of one number, or one that counts, is a constant in one graph and computed in the other.
  std::string recipe_of(const onnx::NodeProto& node, int depth) {
    const std::string& op = node.op_type();
    if (op == "Constant") {
      const Tensor value = from_onnx(node.attribute(0).t());
      if (is_one_number(value))
        return fills_[node.output(0)] =
                   message("fill ", value.dtype(), bytes_of(value).substr(0, value.type().bytes() / value.size()));
      if (value != generate(value.type(), std::identity())) return contents_of(value);
      if (value.dtype() == DType::i64) counts_.insert(node.output(0));
      return message("count ", dtype_to_onnx(value.dtype()));
    }
    if (op == "Expand" && fills_.contains(node.input(0))) return fills_[node.output(0)] = fills_.at(node.input(0));
    if (op == "Cast" && counts_.contains(node.input(0))) return message("count ", node.attribute(0).i());
    std::string recipe = op;
    for (const std::string& input : node.input()) recipe += number_of(input);
    for (const onnx::AttributeProto& attribute : node.attribute())
      recipe += attribute.has_g() ? of(attribute.g(), depth + 1) : attribute.SerializeAsString();
    return recipe;
  }

  const ExportedGraph& written_;
  std::unordered_map<std::string, std::size_t> numbers_;
  std::unordered_map<std::string, std::string> fills_;
  std::set<std::string> counts_;
};

}  // namespace

ExportedGraph specialized(const ExportedGraph& written, const Types& inputs) {
  const Graph graph = graph_for_export();
  NamedVars named_inputs;
  Vars arguments;
  for (const onnx::ValueInfoProto& info : written.graph.input()) {
    const Type& type = inputs[arguments.size()];
    named_inputs.emplace_back(info.name(), arguments.emplace_back(graph.input(info.name(), type.shape, type.dtype)));
  }
  const OnnxSettings settings;
  const OnnxBuilder::Call call{written_opset, settings, written.initializers, arguments};
  OnnxBuilder builder(call);
  for (const auto& [name, input] : named_inputs) builder.set(name, input);
  for (const auto& [name, parameter] : written.initializers) builder.set(name, graph.parameter(parameter));
  NamedVars outputs;
  for (const Var& output : builder.build(written.graph))
    outputs.emplace_back(written.graph.output(static_cast<int>(outputs.size())).name(), output);
  return write_graph(named_inputs, outputs);
}

bool same_computation(const ExportedGraph& a, const ExportedGraph& b) {
  return Numbering(a).of(a.graph) == Numbering(b).of(b.graph);
}

}  // namespace cotan::detail_
