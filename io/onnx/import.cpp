#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/program.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/initializers.hpp>
#include <cotan/io/onnx/operators.hpp>
#include <iostream>

namespace cotan {
namespace {

using detail::OnnxNode;

OnnxModel::Input describe(const onnx::ValueInfoProto& info) {
  const auto& tensor = info.type().tensor_type();
  OnnxModel::Input input{info.name(), detail::dtype_from_onnx(tensor.elem_type()).value_or(DType::f32), {}};
  if (!tensor.has_shape()) return input;
  Shape shape;
  for (const auto& size : tensor.shape().dim())
    shape.push_back(size.has_dim_value() && size.dim_value() >= 0 ? size.dim_value() : -1);
  input.shape = shape;
  return input;
}

bool fits(const Type& type, const OnnxModel::Input& input) {
  return type.dtype == input.dtype &&
         (!input.shape || std::ranges::equal(*input.shape, type.shape,
                                             [](Index wanted, Index size) { return wanted < 0 || wanted == size; }));
}

/// Small results of constants are worked out now, in a graph of their own, because shapes are computed that way. The
/// model's `arguments` never count as constants, since the caller may want their gradients.
std::optional<Vars> folded(const OnnxNode& node, const detail::OnnxOperator& op, const Vars& arguments) {
  constexpr Index small = 1 << 12;
  const auto is_small = [](const Var& var) { return !var.has_value() || var.size() <= small; };
  const auto is_constant = [&](const Var& var) {
    return !var.has_value() ||
           (made_by<detail::Constant>(var) != nullptr && std::ranges::count(arguments, var.id(), &Var::id) == 0);
  };
  if (node.inputs.empty() || !std::ranges::all_of(node.inputs, is_constant) ||
      !std::ranges::all_of(node.inputs, is_small) || node.proto.op_type() == "Dropout")
    return std::nullopt;
  OnnxNode apart = node;
  apart.graph = Graph(node.graph.phase());
  for (Var& input : apart.inputs)
    input = input.has_value() ? apart.graph.constant(made_by<detail::Constant>(input)->value) : Var();
  const Vars outputs = op.build(apart);
  if (outputs.empty() || !std::ranges::all_of(outputs, is_small)) return std::nullopt;
  Vars constants;
  for (Tensor& value : evaluate_all(outputs, {}, {.device = {.threads = 1}}))
    constants.push_back(node.graph.constant(std::move(value)));
  return constants;
}

}  // namespace

struct OnnxModel::Definition {
  Definition(const std::filesystem::path& path, const ImportOptions& options) : settings{options.train_norms} {
    const auto file = std::make_shared<onnx::ModelProto>();
    detail::read_message(path, *file, "an ONNX model");
    const detail::Survey survey(*file);
    opset = survey.opset;
    settings.from_pytorch = file->producer_name() == "pytorch";
    const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
    detail::Initializers initializers(*file->mutable_graph(), survey, folder, options);
    constants = std::move(initializers.constants);
    weights = std::move(initializers.parameters);
    for (const std::string& warning : initializers.warnings)
      std::cerr << message("warning: ", path.string(), ": ", warning, '\n');
    for (const onnx::ValueInfoProto& info : file->graph().input())
      take_input(describe(info), survey.deciding.contains(info.name()), options);
    for (const onnx::ValueInfoProto& info : file->graph().output()) outputs.push_back(info.name());
    for (onnx::NodeProto& node : *file->mutable_graph()->mutable_node()) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) *attribute.mutable_t() = detail::to_onnx(detail::from_onnx(attribute.t(), folder));
      }
    }
    model = file;
  }

  void take_input(const Input& input, bool deciding, const ImportOptions& options) {
    const auto given = options.values.find(input.name);
    if (deciding && given != options.values.end()) {
      require(fits(given->second.type(), input), "the value for '", input.name, "' is ", given->second.type(),
              ", which does not fit it");
      constants[input.name] = given->second;
    }
    if (constants.contains(input.name) || weights.contains(input.name)) return;
    require(!deciding, "the input '", input.name,
            "' decides a shape or an attribute, so its value is needed to import the model");
    inputs.push_back(input);
  }

  void members(Members& list) {
    for (auto& [name, parameter] : weights) list(name, parameter);
    list("<dropout>", settings.random);
  }

  /// A model without inputs takes one Var of any type, to give the graph.
  Vars forward(const Vars& arguments) const {
    const Graph graph = arguments[0].graph();
    graph.require(arguments.size() == std::max<std::size_t>(inputs.size(), 1), "the model takes ", inputs.size(),
                  " inputs, not ", arguments.size());
    std::map<std::string, Var> values{{"", Var()}};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      graph.require(fits(arguments[i].type(), inputs[i]), "the input '", inputs[i].name, "' must be ",
                    Type{inputs[i].dtype, inputs[i].shape.value_or(arguments[i].shape())}, ", not ",
                    arguments[i].type());
      values[inputs[i].name] = arguments[i];
    }
    for (const auto& [name, value] : constants) values[name] = graph.constant(value);
    for (const auto& [name, parameter] : weights) values[name] = graph.parameter(parameter);
    for (const onnx::NodeProto& proto : model->graph().node()) {
      try {
        add_node(proto, arguments, values);
      } catch (const std::exception& error) {
        const std::string place = message(graph.origin());
        const std::string_view said = error.what();
        fail(place, proto.op_type(), " '",
             proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name(),
             "': ", said.substr(said.starts_with(place) ? place.size() : 0));
      }
    }
    Vars results;
    for (const std::string& name : outputs) results.push_back(values.at(name));
    return results;
  }

  void add_node(const onnx::NodeProto& proto, const Vars& arguments, std::map<std::string, Var>& values) const {
    const Graph& graph = arguments[0].graph();
    OnnxNode node{proto, opset, graph, {}, settings};
    for (const std::string& name : proto.input()) node.inputs.push_back(values.at(name));
    if (proto.op_type() == "BatchNormalization" && proto.input_size() > 3 && weights.contains(proto.input(3)))
      node.frozen = graph.read(weights.at(proto.input(3)).frozen());
    const detail::OnnxOperator& op = detail::onnx_operators().at(proto.op_type());
    std::optional<Vars> made = folded(node, op, arguments);
    if (!made) made = op.build(node);
    require(std::ssize(*made) >= std::min(proto.output_size(), op.most_outputs), "it has more outputs than it makes");
    for (int i = 0; i < std::min<Index>(proto.output_size(), std::ssize(*made)); ++i) {
      if (!proto.output(i).empty()) values[proto.output(i)] = (*made)[i];
    }
    for (int i = 3; proto.op_type() == "BatchNormalization" && i <= 4; ++i) {
      const auto state = weights.find(proto.input(i));
      if (state != weights.end() && !(*made)[i - 2].is(node.x(i))) graph.update(state->second, (*made)[i - 2]);
    }
  }

  std::shared_ptr<const onnx::ModelProto> model;
  Index opset = 0;
  detail::OnnxSettings settings;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Tensor> constants;
  std::map<std::string, Parameter> weights;
};

OnnxModel::OnnxModel(const std::filesystem::path& path, const ImportOptions& options)
    : Layer(detail::about_file(path, [&] { return Definition(path, options); }), "OnnxModel") {}

const OnnxModel::Definition& OnnxModel::definition() const {
  const auto* own = as<Definition>();
  if (own == nullptr) fail("this OnnxModel handle was overwritten with another kind of layer");
  return *own;
}

const std::vector<OnnxModel::Input>& OnnxModel::inputs() const { return definition().inputs; }
const std::vector<std::string>& OnnxModel::outputs() const { return definition().outputs; }

}  // namespace cotan
