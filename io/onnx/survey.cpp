#include <cotan/engine/detail/scope.hpp>
#include <cotan/io/onnx/operators.hpp>
#include <cotan/io/onnx/survey.hpp>

namespace cotan::detail {
namespace {

using NameSet = std::set<std::string>;

/// The last whose changes the operators know of.
constexpr Index newest_opset = 29;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

bool is_recurrent(const onnx::NodeProto& node) {
  return node.op_type() == "RNN" || node.op_type() == "GRU" || node.op_type() == "LSTM";
}

void note_dtype(Index code, NameSet& unsupported) {
  if (!dtype_from_onnx(code)) unsupported.insert("the dtype " + onnx_dtype_name(code));
}

void note_node(const onnx::NodeProto& node, const NameSet& used, NameSet& unsupported) {
  const auto found = onnx_operators().find(node.op_type());
  if (!is_standard(node.domain()) || found == onnx_operators().end()) {
    unsupported.insert(join_path(node.domain(), node.op_type()));
    return;
  }
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    const std::string& name = attribute.name();
    const auto known = std::ranges::find(found->second.attributes, name, &OnnxAttribute::name);
    if (known == found->second.attributes.end()) {
      unsupported.insert(node.op_type() + "'s attribute " + name);
    } else if (!known->choices.empty()) {
      const auto note_text = [&](const std::string& text) {
        if (std::ranges::count(known->choices, text) == 0)
          unsupported.insert(message(node.op_type(), " with ", name, " ", text));
      };
      if (attribute.has_s()) note_text(attribute.s());
      std::ranges::for_each(attribute.strings(), note_text);
    }
    if (name == "to") note_dtype(attribute.i(), unsupported);
    if (attribute.has_t()) note_dtype(attribute.t().data_type(), unsupported);
  }
  for (int i = found->second.most_outputs; i < node.output_size(); ++i) {
    if (used.contains(node.output(i))) unsupported.insert(message(node.op_type(), "'s output ", i));
  }
}

void check_support(const onnx::GraphProto& graph, Index opset) {
  NameSet used;
  for (const onnx::NodeProto& node : graph.node()) used.insert(node.input().begin(), node.input().end());
  for (const onnx::ValueInfoProto& output : graph.output()) used.insert(output.name());
  used.erase("");

  NameSet unsupported;
  if (opset < 7 || opset > newest_opset) unsupported.insert(message("opset ", opset));
  if (graph.sparse_initializer_size() > 0) unsupported.insert("sparse initializers");
  for (const onnx::TensorProto& initializer : graph.initializer()) note_dtype(initializer.data_type(), unsupported);
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (input.type().has_tensor_type()) {
      note_dtype(input.type().tensor_type().elem_type(), unsupported);
    } else {
      unsupported.insert("the input '" + input.name() + "', which is not a tensor");
    }
  }
  for (const onnx::NodeProto& node : graph.node()) note_node(node, used, unsupported);
  std::string list;
  for (const std::string& part : unsupported) list += (list.empty() ? "" : ", ") + part;
  require(list.empty(), "these are not supported: ", list);
}

/// Each value must be made once, before it is used. That rules cycles out.
void check_order(const onnx::GraphProto& graph) {
  NameSet made;
  const auto make = [&](const std::string& name) {
    require(!name.empty() && made.insert(name).second, "two values are named '", name, "', or one has no name");
  };
  for (const onnx::ValueInfoProto& input : graph.input()) make(input.name());
  NameSet defaults = made;  // an initializer may give an input its default
  for (const onnx::TensorProto& initializer : graph.initializer()) {
    if (defaults.erase(initializer.name()) == 0) make(initializer.name());
  }
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& input : node.input()) {
      require(input.empty() || made.contains(input), node.op_type(), " uses '", input,
              "', which nothing before it makes: the graph is cyclic, unsorted or incomplete");
    }
    for (const std::string& output : node.output()) {
      if (!output.empty()) make(output);
    }
  }
  require(graph.output_size() > 0, "it has no outputs");
  for (const onnx::ValueInfoProto& output : graph.output())
    require(made.contains(output.name()), "nothing makes the output '", output.name(), "'");
}

NameSet find_layer_weights(const onnx::GraphProto& graph) {
  static const NameSet layers{"Conv",
                              "ConvTranspose",
                              "Gemm",
                              "MatMul",
                              "PRelu",
                              "BatchNormalization",
                              "GroupNormalization",
                              "InstanceNormalization",
                              "LayerNormalization",
                              "RMSNormalization"};
  NameSet stored;
  for (const onnx::TensorProto& initializer : graph.initializer()) stored.insert(initializer.name());
  NameSet weights;
  NameSet products;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.input_size() < 2 || node.output_size() < 1) continue;
    if (layers.contains(node.op_type())) weights.insert(node.input().begin() + 1, node.input().end());
    for (int i = 1; is_recurrent(node) && i < node.input_size(); ++i) {
      if (i <= 3 || i == 7) weights.insert(node.input(i));
    }
    if (node.op_type() == "MatMul" && stored.contains(node.input(1))) products.insert(node.output(0));
    for (int i = 0; i < 2 && node.op_type() == "Add"; ++i) {
      if (products.contains(node.input(i))) weights.insert(node.input(1 - i));
    }
  }
  return weights;
}

}  // namespace

Survey::Survey(const onnx::ModelProto& model) {
  require(model.has_graph(), "it is not an ONNX model: it has no graph");
  for (const onnx::OperatorSetIdProto& set : model.opset_import())
    opset = is_standard(set.domain()) ? set.version() : opset;
  check_support(model.graph(), opset);
  check_order(model.graph());

  const auto& nodes = model.graph().node();
  std::for_each(nodes.rbegin(), nodes.rend(), [&](const onnx::NodeProto& node) { note_uses(node); });
  for (const onnx::ValueInfoProto& output : model.graph().output()) outputs.insert(output.name());
  layer_weights = find_layer_weights(model.graph());
}

void Survey::note_uses(const onnx::NodeProto& node) {
  const std::string& op = node.op_type();
  const auto feeds = [&](const NameSet& names) {
    return std::ranges::any_of(node.output(),
                               [&](const std::string& name) { return !name.empty() && names.contains(name); });
  };
  for (int i = 0; i < node.input_size(); ++i) {
    const std::string& input = node.input(i);
    const bool type_only = op == "Shape" || op == "Size" || (op == "CastLike" && i == 1);
    if ((feeds(deciding) && !type_only) || std::ranges::count(onnx_operators().at(op).deciding, i) > 0)
      deciding.insert(input);
    if ((op == "BatchNormalization" && i >= 3) || (op == "Identity" && feeds(statistics))) statistics.insert(input);
    const bool passes_on = i == 0 && (op == "Identity" || op == "Expand" || op == "Slice" || op == "Tile");
    const bool starts = (is_recurrent(node) && (i == 5 || i == 6)) || (op.starts_with("Scatter") && i == 0);
    if (starts || (op == "OneHot" && i == 2) || (passes_on && feeds(backgrounds))) backgrounds.insert(input);
    if (!type_only) ((op == "Clip" || op == "Pow") && i >= 1 ? settings : operands).insert(input);
  }
}

}  // namespace cotan::detail
