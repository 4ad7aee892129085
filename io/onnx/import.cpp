#include <cmath>
#include <cotan/engine/detail/context.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/builder.hpp>
#include <cotan/io/onnx/initializers.hpp>

namespace cotan {
namespace {

OnnxModel::Input describe(const onnx::ValueInfoProto& info) {
  const auto& tensor = info.type().tensor_type();
  OnnxModel::Input input{info.name(), detail_::dtype_from_onnx(tensor.elem_type()).value_or(DType::f32), {}};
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

/// Exporters fix the batch size unless they are told otherwise.
const char* advice_for(const Type& type, OnnxModel::Input input) {
  if (input.shape && !input.shape->empty()) (*input.shape)[0] = -1;
  return fits(type, input) ? ". The file has a fixed batch size: use that one, or export it with a dynamic axis" : "";
}

Tensor filled_input(const OnnxModel::Input& input, double number) {
  Shape shape = input.shape.value_or(Shape());
  std::ranges::replace(shape, -1, 1);
  const double held = full({}, number, input.dtype).at(0);
  const bool is_held = is_floating(input.dtype) ? std::isfinite(held) == std::isfinite(number) : held == number;
  require(is_held, "the input '", input.name, "' is ", input.dtype, ", and cannot be ", number);
  return full(shape, number, input.dtype);
}

/// Brings the tensors of attributes and of subgraphs into the message, wherever their data was.
void load_tensors(onnx::GraphProto& model, const std::filesystem::path& path) {
  const auto load = [&](onnx::TensorProto& tensor) {
    const std::string name = tensor.name();
    (tensor = detail_::to_onnx(detail_::from_onnx(tensor, path))).set_name(name);
  };
  for (std::vector pending{&model}; !pending.empty();) {
    onnx::GraphProto& graph = *pending.back();
    pending.pop_back();
    std::ranges::for_each(*graph.mutable_initializer(), load);
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) load(*attribute.mutable_t());
        if (attribute.has_g()) pending.push_back(attribute.mutable_g());
      }
    }
  }
}

/// PyTorch's unoptimized files split a tensor into a sequence, and then take its pieces. A Var is no sequence, so each
/// SequenceAt gets the split's own operands. A split that is used in another way stays, and is not supported.
void join_sequences(onnx::GraphProto& graph) {
  std::map<std::string, onnx::NodeProto> splits;
  const auto is_split = [](const onnx::NodeProto& node) {
    return node.op_type() == "SplitToSequence" && node.input_size() > 0 && node.output_size() == 1;
  };
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_split(node)) splits[node.output(0)] = node;
    if (node.op_type() == "SequenceAt" && node.input_size() == 2 && splits.contains(node.input(0))) {
      const onnx::NodeProto& split = splits.at(node.input(0));
      node.add_input(std::string(node.input(1)));
      node.set_input(0, split.input(0));
      node.set_input(1, split.input_size() > 1 ? split.input(1) : "");
      *node.mutable_attribute() = split.attribute();
    }
  }
  if (splits.empty()) return;
  const std::set<std::string> read = detail_::names_read(graph);
  auto& nodes = *graph.mutable_node();
  const auto is_unread = [&](const onnx::NodeProto& node) { return is_split(node) && !read.contains(node.output(0)); };
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_unread), nodes.end());
}

}  // namespace

struct OnnxModel::Definition {
  Definition(const std::filesystem::path& path, const ImportOptions& options) : settings{options.train_norms} {
    const auto file = std::make_shared<onnx::ModelProto>();
    detail_::read_message(path, *file, "an ONNX model");
    if (file->has_graph()) join_sequences(*file->mutable_graph());
    const std::map<std::string, std::string> originals = detail_::part_untrained_weights(*file, path, options);
    const detail_::ModelAnalysis analysis(*file);
    opset = analysis.opset;
    settings.from_pytorch = file->producer_name() == "pytorch";
    stored = detail_::take_initializers(*file, analysis, path, options);
    for (const auto& [name, parameter] : stored.parameters) {
      if (originals.contains(name)) detail_::allow_absence(parameter, {name, originals.at(name)});
    }
    std::vector<std::string> names;
    for (const onnx::ValueInfoProto& info : file->graph().input()) {
      take_input(describe(info), analysis, options);
      names.push_back(info.name());
    }
    for (const auto& number : options.numbers) {
      require(std::ranges::count(names, number.first) > 0, "there is no input '", number.first, "', only ",
              detail_::join_list(names));
    }
    for (const onnx::ValueInfoProto& info : file->graph().output()) outputs.push_back(info.name());
    load_tensors(*file->mutable_graph(), path);
    model = file;
  }

  void take_input(const Input& input, const detail_::ModelAnalysis& analysis, const ImportOptions& options) {
    const auto given = options.values.find(input.name);
    const bool is_static = analysis.static_inputs.contains(input.name);
    const auto is_switch = [&](const Tensor& value) {
      return analysis.conditions.contains(input.name) && (value.size() == 1 || !is_floating(value.dtype()));
    };
    const auto weight = stored.parameters.find(input.name);
    const bool has_default = stored.constants.contains(input.name) || weight != stored.parameters.end();
    std::optional<Tensor> bound;
    if (given != options.values.end() && (is_static || has_default || is_switch(given->second))) bound = given->second;
    if (options.numbers.contains(input.name)) bound = filled_input(input, options.numbers.at(input.name));
    if (bound) {
      require(fits(bound->type(), input), "the value for '", input.name, "' is ", bound->type(),
              ", which does not fit it");
      if (weight != stored.parameters.end()) {
        weight->second = Parameter(*bound, weight->second.role());
      } else {
        stored.constants[input.name] = *bound;
      }
      return;
    }
    if (has_default) return;
    require(!is_static, "the input '", input.name,
            "' decides a shape or an attribute, so its value is needed to import the model");
    inputs.push_back(input);
  }

  void members(Members& list) {
    for (auto& [name, parameter] : stored.parameters) list(name, parameter);
    list("<dropout>", settings.random);
  }

  /// A model without inputs takes one Var of any type, to give the graph.
  Vars forward(const Vars& arguments) const {
    const Graph graph = arguments[0].graph();
    std::vector<std::string> names(inputs.size());
    std::ranges::transform(inputs, names.begin(), &Input::name);
    graph.require(arguments.size() == std::max<std::size_t>(inputs.size(), 1), "the model takes ", inputs.size(),
                  " inputs (", detail_::join_list(names), "), not ", arguments.size());
    const detail_::OnnxBuilder::Call call{opset, settings, stored.parameters, arguments};
    detail_::OnnxBuilder builder(call);
    if (graph.streams() && !inputs.empty()) detail_::context_of(graph).wanted_shape = inputs[0].shape.value_or(Shape());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      graph.require(fits(arguments[i].type(), inputs[i]), "the input '", inputs[i].name, "' must be ",
                    Type{inputs[i].dtype, inputs[i].shape.value_or(arguments[i].shape())}, ", not ",
                    arguments[i].type(), advice_for(arguments[i].type(), inputs[i]));
      builder.set(inputs[i].name, arguments[i]);
    }
    for (const auto& [name, value] : stored.constants) builder.set(name, graph.constant(value));
    const auto guard = stored.doubts.empty()
                           ? nullptr
                           : std::make_shared<const detail_::TrainingGuard>(stored.doubts, stored.parameters);
    for (const auto& [name, parameter] : stored.parameters) {
      const Var value = graph.parameter(parameter);
      builder.set(name, guard && parameter.trainable() ? apply(detail_::GuardedWeight{guard, name}, value) : value);
    }
    return builder.build(model->graph());
  }

  std::shared_ptr<const onnx::ModelProto> model;
  Index opset = 0;
  detail_::OnnxSettings settings;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  detail_::Initializers stored;
};

OnnxModel::OnnxModel(const std::filesystem::path& path, const ImportOptions& options)
    : Layer(detail_::about_file(path, [&] { return Definition(path, options); }), "OnnxModel") {}

const OnnxModel::Definition& OnnxModel::definition() const {
  const auto* own = as<Definition>();
  if (own == nullptr) fail("this OnnxModel handle was overwritten with another kind of layer");
  return *own;
}

const std::vector<OnnxModel::Input>& OnnxModel::inputs() const { return definition().inputs; }
const std::vector<std::string>& OnnxModel::outputs() const { return definition().outputs; }

}  // namespace cotan
