#include <cmath>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/onnx/analysis.hpp>
#include <cotan/io/onnx/builder.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/run/program.hpp>

namespace cotan::detail_ {
namespace {

/// The model's `arguments` never count as constants, since the caller may want their gradients.
bool is_fixed(const Var& var, const Vars& arguments) {
  return made_by<Constant>(var) != nullptr && std::ranges::count(arguments, var.id(), &Var::id) == 0;
}

/// Small results of constants are worked out now, in a graph of their own, because shapes are computed that way.
std::optional<Vars> folded(const OnnxNode& node, const OnnxOperator& op, const Vars& arguments) {
  // The trials of a stream must not differ in what is folded, so they fold nothing as long as their steps.
  const Index small = is_stream_trial(node.graph) ? 2 * max_rank : 1 << 12;
  const auto is_small = [&](const Var& var) { return !var.has_value() || var.size() <= small; };
  const auto is_constant = [&](const Var& var) { return !var.has_value() || is_fixed(var, arguments); };
  if (node.inputs.empty() || !std::ranges::all_of(node.inputs, is_constant) ||
      !std::ranges::all_of(node.inputs, is_small) || node.proto.op_type() == "Dropout" ||
      node.proto.op_type() == "Multinomial" || node.proto.op_type().starts_with("Random") ||
      !subgraphs_of(node.proto).empty())
    return std::nullopt;
  OnnxNode apart = node;
  apart.graph = Graph(node.graph.phase());
  for (Var& input : apart.inputs)
    input = input.has_value() ? apart.graph.constant(made_by<Constant>(input)->value) : Var();
  const Vars outputs = op.build(apart);
  if (outputs.empty() || !std::ranges::all_of(outputs, is_small)) return std::nullopt;
  Vars constants;
  for (Tensor& value : evaluate_all(outputs, {}, {.device = {.threads = 1}}))
    constants.push_back(node.graph.constant(std::move(value)));
  return constants;
}

/// A file may declare its steps open, and yet have the exported length in a Reshape, as PyTorch's LSTM does. This tells
/// a stream at which size of the first input that node would fit.
void ask_for_fitting_size(const OnnxNode& reshape, const Var& first_input) {
  const auto* sizes =
      reshape.inputs.size() == 2 && reshape.inputs[1].has_value() ? made_by<Constant>(reshape.inputs[1]) : nullptr;
  if (sizes == nullptr || reshape.x().size() == 0) return;
  double factor = 1 / static_cast<double>(reshape.x().size());
  for (const double size : sizes->value.to_vector()) factor *= size;
  Shape& wanted = context_of(reshape.graph).wanted_shape;
  const bool misfits = factor > 0 && factor < 1e6 && std::abs(factor - 1) > 1e-9;
  for (int axis = 0; misfits && axis < std::min(wanted.size(), first_input.rank()); ++axis) {
    if (wanted[axis] < 0) wanted[axis] = std::llround(factor * static_cast<double>(first_input.size(axis)));
  }
}

}  // namespace

Vars OnnxBuilder::build(const onnx::GraphProto& graph) {
  for (const onnx::NodeProto& proto : graph.node()) {
    try {
      add_node(proto);
    } catch (const std::exception& error) {
      const std::string place = message(call_.arguments[0].graph().origin());
      const std::string_view said = error.what();
      fail(place, proto.op_type(), " '",
           proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name(),
           "': ", said.substr(said.starts_with(place) ? place.size() : 0));
    }
  }
  Vars results;
  for (const onnx::ValueInfoProto& output : graph.output()) results.push_back(get(output.name()));
  return results;
}

Vars OnnxBuilder::build_inside(const onnx::GraphProto& graph, const Vars& inputs, const Var& taken) const {
  require(graph.input_size() == std::ssize(inputs), "its subgraph takes ", graph.input_size(), " inputs, not ",
          inputs.size());
  OnnxBuilder inner(call_);
  inner.outer_ = this;
  inner.taken_ = taken;
  for (const onnx::TensorProto& stored : graph.initializer())
    inner.set(stored.name(), call_.arguments[0].graph().constant(from_onnx(stored)));
  for (int i = 0; i < graph.input_size(); ++i) inner.set(graph.input(i).name(), inputs[i]);
  return inner.build(graph);
}

Var OnnxBuilder::get(const std::string& name) const {
  if (const auto own = values_.find(name); own != values_.end()) return own->second;
  require(outer_ != nullptr, "nothing makes '", name, "'");
  const Var value = outer_->get(name);
  const bool leaks = taken_.has_value() && is_floating(value.dtype()) && !is_fixed(value, call_.arguments);
  return leaks ? where(taken_, value, stop_gradient(value)) : value;
}

void OnnxBuilder::add_node(const onnx::NodeProto& proto) {
  const Graph& graph = call_.arguments[0].graph();
  OnnxNode node{proto, call_.opset, graph, {}, call_.settings, *this};
  for (const std::string& name : proto.input()) node.inputs.push_back(get(name));
  std::map<int, Parameter> statistics;  // by their place among the inputs
  for (int i = 3; proto.op_type() == "BatchNormalization" && i < std::min(proto.input_size(), 5); ++i) {
    const auto state = call_.weights.find(proto.input(i));
    if (state == call_.weights.end()) continue;
    statistics.emplace(i, state->second);
    node.inputs[i] = graph.parameter(state->second);  // after the updates so far, and a loop's earlier steps
    if (i == 3) node.frozen = graph.read(state->second.frozen());
  }
  if (proto.op_type() == "Reshape" && is_stream_trial(graph)) ask_for_fitting_size(node, call_.arguments[0]);
  const OnnxOperator& op = onnx_operators().at(proto.op_type());
  std::optional<Vars> made = folded(node, op, call_.arguments);
  if (!made) made = op.build(node);
  require(std::ssize(*made) >= std::min(proto.output_size(), op.most_outputs), "it has more outputs than it makes");
  for (int i = 0; i < std::min<Index>(proto.output_size(), std::ssize(*made)); ++i) {
    if (!proto.output(i).empty()) set(proto.output(i), (*made)[i]);
  }
  for (const auto& [i, state] : statistics) {
    if (!(*made)[i - 2].is(node.x(i))) update(state, (*made)[i - 2]);
  }
}

void OnnxBuilder::update(const Parameter& state, Var value) const {
  const Graph graph = value.graph();
  for (const OnnxBuilder* scope = this; scope != nullptr; scope = scope->outer_) {
    if (scope->taken_.has_value()) value = where(scope->taken_, value, graph.parameter(state));
  }
  graph.update(state, value);
}

}  // namespace cotan::detail_
