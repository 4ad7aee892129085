#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/program.hpp>
#include <cotan/io/onnx/writer.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/label.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <set>
#include <variant>

namespace cotan::detail {
namespace {

using Names = std::vector<std::string>;
using Attributes = std::vector<std::pair<const char*, std::variant<Index, float, Dims, Tensor>>>;

/// A user's op may have the name of one of ours.
bool is_built_in(const OpPtr& op) {
  const Op& held = *op;
  return full_name(typeid(held)).starts_with("cotan::detail::OpOf<cotan::");
}

/// The same from ops that ONNX has. The passes' own lowerings would widen whole tensors to f64.
std::optional<Vars> simplified(const Node& node, const Graph& graph) {
  const Vars x = graph.inputs_of(node);
  const std::string op = is_built_in(node.op) ? node.op->name() : "";
  const auto narrow = [&](std::size_t i) { return cast(x[i], compute_dtype(x[0].dtype())); };
  if (op == "affine pass" && x.size() == 4)
    return Vars{cast((narrow(0) - narrow(2)) * narrow(1) + narrow(3), x[0].dtype())};
  if (op == "moments pass") {
    const Shape& channels = graph.type(node.first_output).shape;
    const double count = count_per_channel(x[0], channels);
    const Var mean = sum_to(narrow(0), channels) / count;
    return Vars{cast(mean, DType::f64), cast(sum_to(square(narrow(0) - mean), channels) / count, DType::f64)};
  }
  if (op == "expm1") return Vars{exp(x[0]) - 1};
  if (op == "is_finite") return Vars{abs(x[0]) < std::numeric_limits<double>::infinity()};
  if (op == "negative part") return Vars{where(x[1] > 0, 0, x[0])};
  if (op == "relu gradient") return Vars{where(x[1] <= 0, 0, x[0])};
  if (op == "stop_gradient" || op == "print") return x;
  if (op == "batch_norm_inference" && !independent_of_inputs({x.begin() + 2, x.end()})) return Vars{x[0]};
  if (op_cast<Label>(node.op) != nullptr || op_cast<Convolution>(node.op) != nullptr ||
      op_cast<Pooling>(node.op) != nullptr || op_cast<SoftmaxOp>(node.op) != nullptr)
    return std::nullopt;
  return node.op->lower(x);
}

class Writer {
 public:
  Writer(const NamedVars& inputs, const NamedVars& outputs) : graph_(outputs[0].second.graph()) {
    for (const auto& [name, var] : inputs) declare(*written.graph.add_input(), names_[var.id()] = name, var);
    for (const auto& [name, var] : outputs) declare(*written.graph.add_output(), name, var);
    for (const auto& [name, var] : outputs) {
      write_up_to(var);
      add("Identity", {names_.at(var.id())});
      written.graph.mutable_node()->rbegin()->set_output(0, name);
    }
    std::string list;
    for (const std::string& op : unsupported_) list += (list.empty() ? "" : ", ") + op;
    require(list.empty(), "these ops cannot be exported: ", list);
  }

  Written written;

 private:
  void declare(onnx::ValueInfoProto& info, const std::string& name, const Var& var) {
    require(!name.empty() && taken_.insert(name).second, "two inputs or outputs are named '", name,
            "', or one has no name");
    info.set_name(name);
    auto& tensor = *info.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(dtype_to_onnx(var.dtype()));
    auto& shape = *tensor.mutable_shape();
    for (const Index size : var.shape()) shape.add_dim()->set_dim_value(size);
  }

  /// Depth first, with a stack of its own, since graphs can be deep.
  void write_up_to(const Var& root) {
    std::map<Id, Vars> replacements;
    for (Vars pending{root}; !pending.empty();) {
      const Var var = pending.back();
      const Node& node = var.node();
      if (names_.contains(var.id())) {
        pending.pop_back();
        continue;
      }
      const Graph::Scope scope(graph_, node.origin);
      const auto [entry, is_new] = replacements.try_emplace(node.first_output);
      if (is_new) entry->second = simplified(node, graph_).value_or(Vars());
      const Vars needed = entry->second.empty() ? operands(node) : Vars{entry->second.at(var.id() - node.first_output)};
      const std::size_t before = pending.size();
      std::copy_if(needed.rbegin(), needed.rend(), std::back_inserter(pending),
                   [&](const Var& input) { return !names_.contains(input.id()); });
      if (pending.size() > before) continue;
      Names given;
      for (const Var& input : needed) given.push_back(names_.at(input.id()));
      names_[var.id()] = entry->second.empty() ? write(var, given) : given[0];
    }
  }

  /// A label stands for everything behind its result, and batch norm writes its parameters itself.
  Vars operands(const Node& node) const {
    Vars inputs = graph_.inputs_of(node);
    const auto* label = op_cast<Label>(node.op);
    if (label == nullptr) return inputs;
    return label->function == "batch_norm_inference" ? Vars{inputs[1]} : Vars(inputs.begin() + 1, inputs.end());
  }

  std::string path() const { return graph_.origin().path ? *graph_.origin().path : ""; }

  std::string fresh(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = message(wanted, "_", taken_.size() + repeats_++);
    return name;
  }

  std::string add(const std::string& op, const Names& inputs, const Attributes& attributes = {}) {
    onnx::NodeProto& node = *written.graph.add_node();
    node.set_op_type(op);
    node.mutable_input()->Add(inputs.begin(), inputs.end());
    node.add_output(fresh(message(path(), "/", op)));
    for (const auto& [name, value] : attributes) {
      onnx::AttributeProto& attribute = *node.add_attribute();
      constexpr std::array types{onnx::AttributeProto::INT, onnx::AttributeProto::FLOAT, onnx::AttributeProto::INTS,
                                 onnx::AttributeProto::TENSOR};
      attribute.set_name(name);
      attribute.set_type(types.at(value.index()));
      if (const auto* integer = std::get_if<Index>(&value)) attribute.set_i(*integer);
      if (const auto* number = std::get_if<float>(&value)) attribute.set_f(*number);
      if (const auto* list = std::get_if<Dims>(&value)) attribute.mutable_ints()->Add(list->begin(), list->end());
      if (const auto* tensor = std::get_if<Tensor>(&value)) *attribute.mutable_t() = to_onnx(*tensor);
    }
    return node.output(0);
  }

  std::string constant(const Tensor& value) { return add("Constant", {}, {{"value", value}}); }
  std::string list(std::span<const Index> values) { return constant(Tensor({std::ssize(values)}, values)); }
  std::string reshaped(const std::string& x, const Shape& shape) {
    return add("Reshape", {x, list(shape)}, {{"allowzero", Index{shape.contains(0) ? 1 : 0}}});
  }
  std::string transposed(const std::string& x, const Axes& order) {
    return order == all_axes(order.size()) ? x : add("Transpose", {x}, {{"perm", order}});
  }

  std::string initializer(const Parameter& parameter) {
    for (const auto& [name, known] : written.initializers) {
      if (known == parameter) return name;
    }
    return written.initializers.emplace(fresh(parameter.name().empty() ? "parameter" : parameter.name()), parameter)
        .first->first;
  }

  std::string write(const Var& y, const Names& x) {
    static const std::map<std::string, std::string> plain{
        {"add", "Add"},         {"subtract", "Sub"}, {"multiply", "Mul"},
        {"divide", "Div"},      {"negate", "Neg"},   {"exp", "Exp"},
        {"log", "Log"},         {"sqrt", "Sqrt"},    {"tanh", "Tanh"},
        {"sigmoid", "Sigmoid"}, {"relu", "Relu"},    {"softplus", "Softplus"},
        {"abs", "Abs"},         {"erf", "Erf"},      {"sin", "Sin"},
        {"cos", "Cos"},         {"pow", "Pow"},      {"maximum", "Max"},
        {"minimum", "Min"},     {"less", "Less"},    {"less or equal", "LessOrEqual"},
        {"equal", "Equal"},     {"not", "Not"},      {"and", "And"},
        {"or", "Or"},           {"where", "Where"}};
    const std::string op = is_built_in(y.node().op) ? y.node().op->name() : "";
    if (plain.contains(op)) return add(plain.at(op), x);
    if (op == "reshape") return reshaped(x[0], y.shape());
    if (op == "broadcast_to") return add("Expand", {x[0], list(y.shape())});
    if (op == "cast") return add("Cast", x, {{"to", Index{dtype_to_onnx(y.dtype())}}});
    if (op == "sum" || op == "max") return write_reduction(y, x[0], op == "sum" ? "ReduceSum" : "ReduceMax");
    if (op == "gather" || op == "embedding") return add("Gather", x, {{"axis", made_by<Gather>(y)->axis}});
    if (op == "concatenate" || op == "pad") return write_insertion(y, x);
    if (op == "convolution" || op == "convolution input gradient") return write_convolution(y, x);
    if ((op == "max_pool" || op == "average_pool") && x.size() == 1) return write_pooling(y, x[0]);
    return write_by_type(y, x);
  }

  std::string write_by_type(const Var& y, const Names& x) {
    if (const auto* leaf = made_by<Constant>(y)) return constant(leaf->value);
    if (const auto* read = made_by<Read>(y)) return initializer(read->parameter);
    if (const auto* transpose = made_by<Transpose>(y)) return transposed(x[0], transpose->order);
    if (const auto* softmax = made_by<SoftmaxOp>(y))
      return add(softmax->logarithm ? "LogSoftmax" : "Softmax", x, {{"axis", softmax->axis}});
    if (made_by<MatMul>(y) != nullptr) return write_product(y, x);
    if (made_by<Slice>(y) != nullptr) return write_slice(y, x[0]);
    if (made_by<Label>(y) != nullptr) return write_labelled(y, x);
    unsupported_.insert(message(y.node().origin, y.node().op->name()));
    return {};
  }

  std::string write_reduction(const Var& y, const std::string& x, const char* op) {
    Axes axes;
    for (const Index axis : all_axes(y.rank())) {
      if (y.size(axis) != y.input(0).size(axis)) axes.push_back(axis);
    }
    return axes.empty() ? x : add(op, {x, list(axes)});
  }

  std::string write_product(const Var& y, const Names& x) {
    const MatMul& op = *made_by<MatMul>(y);
    if (y.rank() == 2)
      return add("Gemm", x, {{"transA", Index{op.transpose_a ? 1 : 0}}, {"transB", Index{op.transpose_b ? 1 : 0}}});
    const auto operand = [&](int i, bool swapped) {
      Axes order = all_axes(y.input(i).rank());
      if (swapped) std::swap(order[order.size() - 2], order.back());
      return transposed(x[i], order);
    };
    return add("MatMul", {operand(0, op.transpose_a), operand(1, op.transpose_b)});
  }

  std::string write_slice(const Var& y, const std::string& x) {
    const detail::Region& region = made_by<Slice>(y)->region;
    Dims ends = region.start;
    for (int axis = 0; axis < y.rank(); ++axis) {
      ends[axis] += y.size(axis) * region.step[axis];
      if (ends[axis] < 0 && y.size(axis) > 0) ends[axis] = std::numeric_limits<int>::min();  // -1 would mean the last
    }
    return add("Slice", {x, list(region.start), list(ends), list(all_axes(y.rank())), list(region.step)});
  }

  std::string write_insertion(const Var& y, const Names& x) {
    const InsertSlices& op = *made_by<InsertSlices>(y);
    const Shape first = y.input(0).shape();
    if (op.kind == InsertSlices::Kind::concatenate) {
      const Index axis = std::ranges::mismatch(first, y.shape()).in1 - first.begin();
      return axis == y.rank() ? x[0] : add("Concat", x, {{"axis", axis}});
    }
    std::vector pads(op.regions[0].start.begin(), op.regions[0].start.end());
    for (int axis = 0; axis < y.rank(); ++axis) pads.push_back(y.size(axis) - first[axis] - pads[axis]);
    return add("Pad", {x[0], list(pads), constant(full({}, op.fill, y.dtype()))});
  }

  /// ONNX has images channels-first alone.
  std::string write_window(const char* op, Names x, const Window& window, Layout layout, Attributes attributes) {
    const int rank = window.kernel.size() + 2;
    const Axes order = layout == Layout::channels_last ? channels_last_order(rank) : all_axes(rank);
    for (std::string& operand : x) operand = transposed(operand, inverse_order(order));
    attributes.insert(attributes.end(), {{"kernel_shape", window.kernel},
                                         {"strides", window.stride},
                                         {"pads", joined(window.before, window.after)},
                                         {"dilations", window.dilation}});
    return transposed(add(op, x, attributes), order);
  }

  std::string write_convolution(const Var& y, const Names& x) {
    const Convolution& op = *made_by<Convolution>(y);
    const Window window = op.sizes(graph_.input_types(y.node())).window;
    if (op.unknown == detail::Unknown::y)
      return write_window("Conv", x, window, op.options.layout, {{"group", op.options.groups}});
    Dims extra = window.input;
    for (int i = 0; i < extra.size(); ++i)
      extra[i] += window.before[i] + window.after[i] - (window.output[i] - 1) * window.stride[i] -
                  (window.kernel[i] - 1) * window.dilation[i] - 1;
    return write_window("ConvTranspose", {x[1], x[0]}, window, op.options.layout,
                        {{"group", op.options.groups}, {"output_padding", extra}});
  }

  std::string write_pooling(const Var& y, const std::string& x) {
    const Pooling& op = *made_by<Pooling>(y);
    Attributes attributes{{"ceil_mode", Index{op.options.round_up ? 1 : 0}}};
    if (!op.is_max) attributes.emplace_back("count_include_pad", Index{op.options.count_padding ? 1 : 0});
    return write_window(op.is_max ? "MaxPool" : "AveragePool", {x}, op.window({y.input(0).type()}), op.options.layout,
                        attributes);
  }

  std::string write_labelled(const Var& y, const Names& x) {
    const Label& label = *made_by<Label>(y);
    if (label.function == "batch_norm_inference") return write_batch_norm(y, x[0], label);
    return add("LayerNormalization", x, {{"axis", label.axes[0]}, {"epsilon", static_cast<float>(label.numbers[0])}});
  }

  /// ONNX wants the channels on axis 1. Where they are not, the data becomes a matrix with a column a channel.
  std::string write_batch_norm(const Var& y, const std::string& x, const Label& label) {
    Axes order = label.axes;
    for (const Index axis : all_axes(y.rank())) {
      if (!label.axes.contains(axis)) order.push_back(axis);
    }
    const bool direct = order.size() == label.axes.size() + 1 && order.back() == 1;
    const Index channels = y.input(2).size();
    Names inputs{direct ? x : reshaped(transposed(x, order), {-1, channels})};
    for (const char* name : {"weight", "bias", "running_mean", "running_var"}) {
      const Var operand = y.input(std::ssize(inputs) + 1);
      const Var copy = rewrite(operand, {.built_in = false})[0];  // in a graph without the model's inputs
      const Tensor value = evaluate(copy).to(compute_dtype(y.dtype())).reshaped({channels});
      bool learned = false;
      for_each_live({copy}, [&](const Node& node) { learned = learned || op_cast<Read>(node.op) != nullptr; });
      inputs.push_back(learned ? initializer(Parameter(value).named(join_path(path(), name))) : constant(value));
    }
    std::string result = add(
        "BatchNormalization", inputs,
        {{"epsilon", static_cast<float>(label.numbers[0])}, {"momentum", static_cast<float>(1 - label.numbers[1])}});
    return direct ? result : transposed(reshaped(result, permute(y.shape(), order)), inverse_order(order));
  }

  Graph graph_;
  std::map<Id, std::string> names_;
  std::set<std::string> taken_, unsupported_;
  std::size_t repeats_ = 0;
};

}  // namespace

Written write_graph(const NamedVars& inputs, const NamedVars& outputs) { return Writer(inputs, outputs).written; }

}  // namespace cotan::detail
