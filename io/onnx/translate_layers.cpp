#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/io/onnx/translate.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/label.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/run/program.hpp>

namespace cotan::detail_ {
namespace {

Var in_order(const Var& x, const Axes& order) { return order == all_axes(x.rank()) ? x : transpose(x, order); }

/// ONNX has images channels-first alone.
Axes to_channels_first(Layout layout, int rank) {
  return layout == Layout::channels_last ? inverse_order(channels_last_order(rank)) : all_axes(rank);
}

Var windowed(const char* type, const Vars& x, const Type& y, const Window& window, Attributes attributes) {
  attributes.insert(attributes.end(), {{"kernel_shape", window.kernel},
                                       {"strides", window.stride},
                                       {"pads", joined(window.before, window.after)},
                                       {"dilations", window.dilation}});
  return written(type, x, y, std::move(attributes));
}

Var convolved(const Convolution& op, const Vars& x, const Type& y) {
  const Window window = op.sizes(types_of(x)).window;
  const Axes order = to_channels_first(op.options.layout, y.rank());
  const Type result{y.dtype, permute(y.shape, order)};
  const Var first = in_order(x[0], order);
  const Var second = in_order(x[1], order);
  if (op.unknown == Unknown::y)
    return in_order(windowed("Conv", {first, second}, result, window, {{"group", op.options.groups}}),
                    inverse_order(order));
  Dims extra = window.input;
  for (int i = 0; i < extra.size(); ++i)
    extra[i] += window.before[i] + window.after[i] - (window.output[i] - 1) * window.stride[i] -
                (window.kernel[i] - 1) * window.dilation[i] - 1;
  return in_order(windowed("ConvTranspose", {second, first}, result, window,
                           {{"group", op.options.groups}, {"output_padding", extra}}),
                  inverse_order(order));
}

// Readers disagree on the size that ceil_mode gives, so more padding at the end does its job. They also want less
// padding than the kernel has entries, and an average must not count the extra. Then Pad does some of it.
Var pooled(const Pooling& op, const Var& given, const Type& y) {
  const Axes order = to_channels_first(op.options.layout, y.rank());
  const Var x = in_order(given, order);
  const Window own = op.window({given.type()});
  Window window = own;
  bool too_wide = false;
  for (int i = 0; i < window.kernel.size(); ++i) {
    if (op.options.round_up)
      window.after[i] = std::min(window.after[i] + window.stride[i] - 1, (window.kernel[i] - 1) * window.dilation[i]);
    too_wide = too_wide || std::max(window.before[i], window.after[i]) >= window.kernel[i];
  }
  const Dims none = Dims::filled(window.kernel.size(), 0);
  const auto padded = [](const Var& image, const Dims& before, const Dims& after, double value = 0) {
    return pad(image, joined({0, 0}, before), joined({0, 0}, after), value);
  };
  const auto pool = [&](const Var& image, const Dims& before, const Dims& after) {
    Window part = window;
    part.before = before;
    part.after = after;
    const Attributes counting{{"count_include_pad", Index{op.options.count_padding ? 1 : 0}}};
    return windowed(op.is_max ? "MaxPool" : "AveragePool", {image}, {y.dtype, permute(y.shape, order)}, part,
                    op.is_max ? Attributes() : counting);
  };
  const bool miscounts = !op.is_max && op.options.count_padding && window.after != own.after;
  if (!too_wide && !miscounts) return in_order(pool(x, window.before, window.after), inverse_order(order));
  const Var all = pool(padded(x, window.before, window.after, op.is_max ? -std::numeric_limits<double>::infinity() : 0),
                       none, none);
  if (op.is_max) return in_order(all, inverse_order(order));
  Dims extra = window.after;
  for (int i = 0; i < extra.size(); ++i) extra[i] -= own.after[i];
  const Var counts =
      padded(padded(full_like(x, 1), own.before, own.after, op.options.count_padding ? 1 : 0), none, extra);
  return in_order(all / pool(counts, none, none), inverse_order(order));
}

/// What `var` is a widening or a reshape of.
Var underlying(Var var) {
  while ((is_cast(var.node().op) && var.dtype() == DType::f64) || made_by<Reshaping>(var) != nullptr)
    var = var.input(0);
  return var;
}

/// A value that comes from parameters and constants by a short way, built again in `target`.
Var copied(const Var& var, const Graph& target, Parameters& sources) {
  if (const auto* read = made_by<Read>(var)) return target.constant(sources.emplace_back(read->parameter).value());
  Vars inputs = var.graph().inputs_of(var.node());
  for (Var& input : inputs) input = copied(input, target, sources);
  return target.add(var.node().op, inputs)[var.id() - var.node().first_output];
}

/// A batch norm's operand as ONNX wants it. Weights stay the model's own, so that they train and are tied as there.
/// Statistics in another form become state of the name `usual`, since a reader updates only what is stored.
Var norm_operand(const Var& operand, const Type& type, const char* usual) {
  const Graph& graph = operand.graph();
  Var stored = underlying(operand);
  const auto* read = made_by<Read>(stored);
  if (read != nullptr && stored.type() == type) return stored;
  Parameters sources;
  const Var copy = copied(operand, Graph(Phase::inference), sources);
  if (std::ranges::any_of(sources, &Parameter::trainable)) return reshape(cast(operand, type.dtype), type.shape);
  const Tensor value = evaluate(copy).to(type.dtype).reshaped(type.shape);
  if (sources.empty()) return graph.constant(value);
  const std::string path = graph.origin().path ? *graph.origin().path : "";
  const Parameter state(value, Role::state);
  state.frozen().set(sources[0].frozen().on());
  return graph.add(make_op(Read(state.named(read != nullptr ? read->parameter.name() : join_path(path, usual)))),
                   {})[0];
}

/// ONNX wants the channels on axis 1. Where they are not, the data becomes a matrix with a column a channel.
Var batch_normalized(const BatchNormFunction& norm, const Vars& operands) {
  const Var& x = operands[0];
  Axes order = norm.reduced;
  for (const Index axis : all_axes(x.rank())) {
    if (!norm.reduced.contains(axis)) order.push_back(axis);
  }
  const bool direct = order.size() == norm.reduced.size() + 1 && order.back() == 1;
  const Index channels = operands[1].size();
  Vars inputs{direct ? x : reshape(in_order(x, order), {-1, channels})};
  for (const char* name : {"weight", "bias", "running_mean", "running_var"})
    inputs.push_back(norm_operand(operands[inputs.size()], {compute_dtype(x.dtype()), {channels}}, name));
  const Var y =
      written("BatchNormalization", inputs, inputs[0].type(),
              {{"epsilon", static_cast<float>(norm.epsilon)}, {"momentum", static_cast<float>(1 - norm.batch_weight)}});
  return direct ? y : in_order(reshape(y, permute(x.shape(), order)), inverse_order(order));
}

// The gates change places in nodes, so that the weights keep their names. A reader folds those when it loads the file.
Vars recurrence(const RecurrentFunction& cell, const Vars& results, const Vars& operands) {
  using enum RecurrentFunction::Gates;
  const auto lifted = [](const Var& x) { return reshape(x, prepended(1, x.shape())); };
  const auto reordered = [&](const Var& weight) {
    if (cell.gates == rnn) return weight;
    const Vars parts = split_evenly(weight, 0, cell.gates);
    return concatenate(
        cell.gates == gru ? Vars{parts[1], parts[0], parts[2]} : Vars{parts[0], parts[3], parts[1], parts[2]}, 0);
  };
  const Shape& sequence = results[0].shape();
  ExportedOp op{{},
                cell.gates == rnn ? "RNN" : (cell.gates == gru ? "GRU" : "LSTM"),
                {{"hidden_size", sequence[2]}, {"direction", cell.reverse ? "reverse" : "forward"}},
                {{DType::f32, {sequence[0], 1, sequence[1], sequence[2]}}}};
  if (cell.gates == gru) op.attributes.emplace_back("linear_before_reset", Index{1});
  if (cell.relu) op.attributes.emplace_back("activations", std::vector<std::string>{"Relu"});
  Vars inputs{operands[0], lifted(reordered(operands[1])), lifted(reordered(operands[2])),
              lifted(concatenate({reordered(operands[3]), reordered(operands[4])}, 0))};
  const std::span initial(operands.begin() + 5, results.size() - 1);
  const Var lengths = operands.size() > 5 + initial.size() ? operands.back() : Var();
  if (lengths.has_value()) {
    inputs.push_back(written("Cast", {lengths}, lengths.type(), {{"to", Index{onnx::TensorProto::INT32}}}));
  } else {
    op.gap = 4;
  }
  for (const Var& state : initial) op.outputs.push_back(inputs.emplace_back(lifted(state)).type());

  Vars outputs = apply_all(std::move(op), inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = reshape(outputs[i], results[i].shape());
  for (std::size_t i = 0; i < initial.size() && lengths.has_value(); ++i)  // ONNX gives zeros after no steps
    outputs[1 + i] = where(reshape(lengths > 0, {lengths.size(), 1}), outputs[1 + i], initial[i]);
  return outputs;
}

}  // namespace

std::optional<Vars> translated_layer(const Node& node, const Graph& graph) {
  const Vars x = graph.inputs_of(node);
  const Type& y = graph.type(node.first_output);
  if (const auto* op = op_cast<Convolution>(node.op); op != nullptr && op->unknown != Unknown::w)
    return Vars{convolved(*op, x, y)};
  if (const auto* op = op_cast<Pooling>(node.op); op != nullptr && !op->scatter_to && x.size() == 1)
    return Vars{pooled(*op, x[0], y)};

  // The passes' own lowerings would widen whole tensors to f64.
  const auto narrow = [&](std::size_t i) { return cast(x[i], compute_dtype(x[0].dtype())); };
  if (op_cast<Affine>(node.op) != nullptr && x.size() == 4)
    return Vars{cast((narrow(0) - narrow(2)) * narrow(1) + narrow(3), y.dtype)};
  if (is_moments(node.op)) {
    const double count = count_per_channel(x[0], y.shape);
    const Var mean = sum_to(narrow(0), y.shape) / count;
    return Vars{cast(mean, DType::f64), cast(sum_to(square(narrow(0) - mean), y.shape) / count, DType::f64)};
  }

  const Vars operands(x.begin() + std::min<Index>(node.output_count, std::ssize(x)), x.end());  // for a label
  // ONNX's operator takes its statistics in f32.
  if (const auto* label = op_cast<Label<LayerNormFunction>>(node.op); label != nullptr && y.dtype != DType::f64)
    return Vars{
        written("LayerNormalization", operands, y,
                {{"axis", label->function.first_axis}, {"epsilon", static_cast<float>(label->function.epsilon)}})};
  if (const auto* label = op_cast<Label<BatchNormFunction>>(node.op);
      label != nullptr && independent_of_inputs({x.begin() + 2, x.end()}))
    return Vars{batch_normalized(label->function, operands)};
  if (const auto* label = op_cast<Label<RecurrentFunction>>(node.op))
    return recurrence(label->function, graph.outputs_of(node), operands);
  return std::nullopt;
}

}  // namespace cotan::detail_
