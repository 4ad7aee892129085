#include <cotan/engine/detail/scope.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/io/onnx/analysis.hpp>
#include <cotan/io/onnx/operators.hpp>

namespace cotan::detail_ {
namespace {

using NameSet = std::set<std::string>;

/// The last whose changes the operators know of.
constexpr Index newest_opset = 29;

constexpr int deepest_nesting = 16;

using Graphs = std::vector<const onnx::GraphProto*>;

Graphs all_graphs(const onnx::GraphProto& graph, int depth = 0) {
  require(depth <= deepest_nesting, "its subgraphs are nested more than ", deepest_nesting, " deep");
  Graphs all{&graph};
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::GraphProto* inner : subgraphs_of(node))
      std::ranges::copy(all_graphs(*inner, depth + 1), std::back_inserter(all));
  }
  return all;
}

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
    if (name == "to" || name == "dtype") note_dtype(attribute.i(), unsupported);
    if (attribute.has_t()) note_dtype(attribute.t().data_type(), unsupported);
  }
  for (int i = found->second.most_outputs; i < node.output_size(); ++i) {
    if (used.contains(node.output(i))) unsupported.insert(message(node.op_type(), "'s output ", i));
  }
}

void check_support(const Graphs& graphs, Index opset) {
  const NameSet used = names_read(*graphs[0]);
  NameSet unsupported;
  if (opset < 7 || opset > newest_opset) unsupported.insert(message("opset ", opset));
  for (const onnx::ValueInfoProto& input : graphs[0]->input()) {
    if (input.type().has_tensor_type()) {
      note_dtype(input.type().tensor_type().elem_type(), unsupported);
    } else {
      unsupported.insert("the input '" + input.name() + "', which is not a tensor");
    }
  }
  for (const onnx::GraphProto* graph : graphs) {
    if (graph->sparse_initializer_size() > 0) unsupported.insert("sparse initializers");
    for (const onnx::TensorProto& initializer : graph->initializer()) note_dtype(initializer.data_type(), unsupported);
    for (const onnx::NodeProto& node : graph->node()) note_node(node, used, unsupported);
  }
  require(unsupported.empty(), "these are not supported: ", join_list(unsupported));
}

/// Each value must be made once, before it is used. That rules cycles out.
void check_order(const onnx::GraphProto& graph, const std::function<bool(const std::string&)>& is_outside) {
  NameSet made;
  const auto is_made = [&](const std::string& name) { return made.contains(name) || is_outside(name); };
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
      require(input.empty() || is_made(input), node.op_type(), " uses '", input,
              "', which nothing before it makes: the graph is cyclic, unsorted or incomplete");
    }
    for (const onnx::GraphProto* inner : subgraphs_of(node)) check_order(*inner, is_made);
    for (const std::string& output : node.output()) {
      if (!output.empty()) make(output);
    }
  }
  require(graph.output_size() > 0, "it has no outputs");
  for (const onnx::ValueInfoProto& output : graph.output())
    require(is_made(output.name()), "nothing makes the output '", output.name(), "'");
}

/// `stored` are the model's initializers.
NameSet find_layer_weights(const onnx::GraphProto& graph, const NameSet& stored) {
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

/// PyTorch writes a group norm as InstanceNormalization, Reshape, Mul and Add. These are its scale and its shift.
NameSet find_group_norm_weights(const onnx::GraphProto& graph) {
  const std::array<std::string, 4> steps{"InstanceNormalization", "Reshape", "Mul", "Add"};
  std::map<std::string, std::size_t> done;  // how many of them have led to a value
  NameSet weights;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.input_size() < 2 || node.output_size() < 1) continue;
    const std::size_t step = done.contains(node.input(0)) ? done.at(node.input(0)) % steps.size() : 0;
    if (node.op_type() != steps.at(step)) continue;
    done[node.output(0)] = step + 1;
    if (step >= 2) weights.insert(node.input(1));
  }
  return weights;
}

NameSet find_normalizers(const onnx::GraphProto& graph, const NameSet& stored) {
  NameSet normalizers;
  NameSet centred;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.input_size() != 2 || node.output_size() < 1) continue;
    if (node.op_type() == "Sub" || node.op_type() == "Div") normalizers.insert(node.input(1));
    if (node.op_type() == "Sub" && stored.contains(node.input(1))) centred.insert(node.output(0));
    for (int i = 0; i < 2 && node.op_type() == "Mul"; ++i) {
      if (centred.contains(node.input(i))) normalizers.insert(node.input(1 - i));
    }
  }
  return normalizers;
}

}  // namespace

std::vector<const onnx::GraphProto*> subgraphs_of(const onnx::NodeProto& node) {
  Graphs graphs;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) graphs.push_back(&attribute.g());
  }
  return graphs;
}

std::set<std::string> names_read(const onnx::GraphProto& graph) {
  NameSet names;
  for (const onnx::NodeProto& node : graph.node()) {
    names.insert(node.input().begin(), node.input().end());
    for (const onnx::GraphProto* inner : subgraphs_of(node)) names.merge(names_read(*inner));
  }
  for (const onnx::ValueInfoProto& output : graph.output()) names.insert(output.name());
  names.erase("");
  return names;
}

ModelAnalysis::ModelAnalysis(const onnx::ModelProto& model) {
  require(model.has_graph(), "it is not an ONNX model: it has no graph");
  for (const onnx::OperatorSetIdProto& set : model.opset_import())
    opset = is_standard(set.domain()) ? set.version() : opset;
  const Graphs graphs = all_graphs(model.graph());
  check_support(graphs, opset);
  check_order(model.graph(), [](const std::string&) { return false; });

  note_uses(model.graph());
  NameSet stored;
  for (const onnx::TensorProto& initializer : model.graph().initializer()) stored.insert(initializer.name());
  for (const onnx::GraphProto* graph : graphs) layer_weights.merge(find_layer_weights(*graph, stored));
  layer_weights.merge(find_group_norm_weights(model.graph()));
  normalizers = find_normalizers(model.graph(), stored);
  for (const onnx::GraphProto* graph : std::span(graphs).subspan(1)) {
    for (const onnx::TensorProto& initializer : graph->initializer()) {
      if (layer_weights.contains(initializer.name())) inner_weights.insert(initializer.name());
    }
  }
}

void ModelAnalysis::note_uses(const onnx::GraphProto& graph) {
  for (int place = graph.node_size() - 1; place >= 0; --place) {
    const onnx::NodeProto& node = graph.node(place);
    for (const onnx::GraphProto* inner : subgraphs_of(node)) {
      for (int i = 0; i < std::min(inner->output_size(), node.output_size()); ++i) {
        for (NameSet* names : {&static_inputs, &conditions, &operands}) {
          if (names->contains(node.output(i))) names->insert(inner->output(i).name());
        }
      }
      note_uses(*inner);
    }
    for (int i = 0; i < node.input_size(); ++i) note_operand(node, i);
  }
}

void ModelAnalysis::note_operand(const onnx::NodeProto& node, int i) {
  const std::string& op = node.op_type();
  const std::string& input = node.input(i);
  if (input.empty() || op == "Shape" || op == "Size" || op.starts_with("Random") || (op == "CastLike" && i == 1))
    return;  // its type is enough
  const auto feeds = [&](const NameSet& names) {
    return std::ranges::any_of(node.output(), [&](const std::string& name) { return names.contains(name); });
  };
  if (feeds(static_inputs) || std::ranges::count(onnx_operators().at(op).static_inputs, i) > 0)
    static_inputs.insert(input);
  if (op == "If" || feeds(conditions)) conditions.insert(input);
  if ((op == "BatchNormalization" && i >= 3) || (op == "Identity" && feeds(statistics))) statistics.insert(input);
  const bool passes_on = i == 0 && (op == "Identity" || op == "Expand" || op == "Slice" || op == "Tile");
  const bool starts = (is_recurrent(node) && (i == 5 || i == 6)) || (op.starts_with("Scatter") && i == 0);
  if (starts || (op == "OneHot" && i == 2) || (passes_on && feeds(fill_values))) fill_values.insert(input);
  ((op == "Clip" || op == "Pow") && i >= 1 ? limits_and_exponents : operands).insert(input);
}

}  // namespace cotan::detail_
