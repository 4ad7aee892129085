// A graph has fixed shapes. To free the batch axis, the model is written for three batch sizes, and the results are
// compared: they may differ only in shapes, and there each size must be a + b * batch.
#include <cotan/io/detail/file.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/writer.hpp>

namespace cotan {
namespace {

using detail::add_node;
using detail::Written;

constexpr Index first_batch = 1009;  // a prime, which no other size is likely to equal
constexpr const char* batch_value = "<batch>";

detail::NamedVars with_names(const Vars& vars, const std::vector<std::string>& names, const std::string& kind) {
  require(names.empty() || names.size() == vars.size(), "there are ", names.size(), " names for ", vars.size(), " ",
          kind, "s");
  detail::NamedVars named;
  for (const Var& var : vars)
    named.emplace_back(!names.empty()     ? names[named.size()]
                       : vars.size() == 1 ? kind
                                          : message(kind, "_", named.size()),
                       var);
  return named;
}

Written write_for(const Layer& model, const Types& inputs, std::optional<Index> batch, const ExportOptions& options,
                  Line line) {
  const Graph graph(Phase::inference, {.labels = true});
  Vars vars;
  for (Type type : inputs) {
    if (batch && type.rank() > 0) type.shape[0] = *batch;
    vars.push_back(graph.input(std::to_string(vars.size()), type.shape, type.dtype, line));
  }
  const Vars outputs = model.call(Operands(vars, line));
  Written written = detail::write_graph(with_names(vars, options.input_names, "input"),
                                        with_names(outputs, options.output_names, "output"));
  for (const auto& [state, value] : graph.updates())
    fail("the model changes '", state.name(), "' as it runs, which ONNX cannot: make it an input and an output");
  return written;
}

/// Adds a copy of a Constant node with another name and value.
std::string add_list(onnx::GraphProto& graph, const onnx::NodeProto& pattern, const std::string& name,
                     const std::vector<Index>& values) {
  onnx::NodeProto& node = *graph.add_node() = pattern;
  node.set_output(0, name);
  *node.mutable_attribute(0)->mutable_t() = detail::to_onnx(Tensor({std::ssize(values)}, values));
  return name;
}

[[noreturn]] void refuse(const std::string& what) {
  fail(what, " depends on the batch size in a way that cannot be exported. Set any_batch to false");
}

/// Adds the nodes that compute node number `i`, which is a list of sizes that differs between the versions.
void add_varying(onnx::GraphProto& graph, const std::array<Written, 3>& versions, int i) {
  const onnx::NodeProto& node = versions[0].graph.node(i);
  const std::string& name = node.output(0);
  std::array<std::vector<Index>, 3> lists;
  for (std::size_t k = 0; k < lists.size(); ++k) {
    const onnx::NodeProto& own = versions.at(k).graph.node(i);
    const Tensor value = own.op_type() == "Constant" ? detail::from_onnx(own.attribute(0).t()) : Tensor();
    lists.at(k) = value.to_vector<Index>();
    if (value.type() != Type{DType::i64, {std::ssize(lists[0])}}) refuse(name);
  }
  std::vector<Index> slopes;
  std::vector<Index> offsets;
  for (std::size_t k = 0; k < lists[0].size(); ++k) {
    slopes.push_back(lists[1][k] - lists[0][k]);
    offsets.push_back(lists[0][k] - slopes[k] * first_batch);
    if (lists[2][k] - lists[1][k] != slopes[k]) refuse(name);
  }
  const bool one_open_size = std::ranges::count(slopes, 0) + 1 == std::ssize(slopes) && std::ranges::min(lists[0]) > 0;
  if (one_open_size && versions[0].graph.node(i + 1).op_type() == "Reshape") {
    for (std::size_t k = 0; k < slopes.size(); ++k) offsets[k] = slopes[k] != 0 ? -1 : offsets[k];
    add_list(graph, node, name, offsets);
    return;
  }
  if (std::ranges::none_of(graph.node(), [](const onnx::NodeProto& made) { return made.output(0) == batch_value; })) {
    const auto batched = std::ranges::find_if(
        graph.input(), [](const auto& input) { return input.type().tensor_type().shape().dim_size() > 0; });
    add_node(graph, "Shape", {batched->name()}, {"<shape>"});
    add_node(graph, "Gather", {"<shape>", add_list(graph, node, "<first>", {0})}, {batch_value});
  }
  add_node(graph, "Mul", {batch_value, add_list(graph, node, name + "<slopes>", slopes)}, {name + "<scaled>"});
  add_node(graph, "Add", {name + "<scaled>", add_list(graph, node, name + "<offsets>", offsets)}, {name});
}

void open_sizes(onnx::ValueInfoProto& info, const onnx::ValueInfoProto& other) {
  auto& sizes = *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
  for (int axis = 0; axis < sizes.size(); ++axis) {
    const Index size = sizes[axis].dim_value();
    if (size != other.type().tensor_type().shape().dim(axis).dim_value())
      sizes[axis].set_dim_param(size == first_batch ? "batch" : message(info.name(), "_", axis));
  }
}

Written for_any_batch(const std::array<Written, 3>& versions) {
  Written result = versions[0];
  onnx::GraphProto& graph = result.graph;
  for (const Written& version : versions) {
    if (version.graph.node_size() != graph.node_size()) refuse("the model's graph");
  }
  graph.clear_node();
  for (int i = 0; i < versions[0].graph.node_size(); ++i) {
    const onnx::NodeProto& node = versions[0].graph.node(i);
    if (std::ranges::all_of(versions, [&](const Written& other) {
          return other.graph.node(i).SerializeAsString() == node.SerializeAsString();
        })) {
      *graph.add_node() = node;
    } else {
      add_varying(graph, versions, i);
    }
  }
  for (int i = 0; i < graph.input_size(); ++i) open_sizes(*graph.mutable_input(i), versions[1].graph.input(i));
  for (int i = 0; i < graph.output_size(); ++i) open_sizes(*graph.mutable_output(i), versions[1].graph.output(i));
  return result;
}

}  // namespace

void export_onnx(const Layer& model, const Types& inputs, const std::filesystem::path& path,
                 const ExportOptions& options, Line line) {
  model.parameters();  // an error unless the model has its shapes
  const auto write = [&](std::optional<Index> batch) { return write_for(model, inputs, batch, options, line); };
  Written written = options.any_batch
                        ? for_any_batch({write(first_batch), write(first_batch + 1), write(first_batch + 2)})
                        : write({});
  for (const auto& [name, parameter] : written.initializers) {
    (*written.graph.add_initializer() = detail::to_onnx(parameter.value())).set_name(name);
  }
  written.graph.set_name("model");
  onnx::ModelProto file;
  file.set_ir_version(9);
  file.set_producer_name("cotan");
  file.add_opset_import()->set_version(19);
  *file.mutable_graph() = std::move(written.graph);
  require(file.ByteSizeLong() < std::size_t{1} << 31, "the model is past the 2 GiB that an ONNX file can have");
  detail::write_file(path, {file.SerializeAsString()});
}

}  // namespace cotan
