#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/layers/padding/steps.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/ops/sequence.hpp>
#include <numeric>

namespace cotan::detail_ {
namespace {

/// (lengths * scale + offset) / stride, and at least 0.
Var resized_lengths(Var lengths, Index scale, Index offset, Index stride) {
  if (scale != 1) lengths = lengths * scale;
  if (offset != 0) lengths = lengths + offset;
  if (offset < 0) lengths = maximum(lengths, 0);
  return stride != 1 ? lengths / stride : lengths;
}

/// The same steps, counted as `count` of them. One that is partly real is real.
Steps recounted(const Graph& graph, Steps steps, Index count) {
  if (count == steps.count) return steps;
  const Index common = std::gcd(count, steps.count);
  const Index stride = steps.count / common;
  steps.lengths = resized_lengths(graph.var(steps.lengths), count / common, stride - 1, stride).id();
  steps.count = count;
  return steps;
}

void add_steps(const Graph& graph, Steps steps, Padding& padding) {
  const auto other = std::ranges::find_if(
      padding, [&](const Steps& known) { return known.place == steps.place && known.samples == steps.samples; });
  if (other == padding.end()) return padding.push_back(steps);
  if (*other == steps) return;
  const Index count = std::lcm(steps.count, other->count);
  steps = recounted(graph, steps, count);
  steps.lengths = minimum(graph.var(recounted(graph, *other, count).lengths), graph.var(steps.lengths)).id();
  *other = steps;
}

/// A loop that draws keeps no axis of samples, as each position has draws of its own. Those bring no padding to a real
/// step, so this is the node with constants in their place.
const Node& without_draws(const Graph& graph, const Node& node) {
  const auto is_draw = [](const Node& one) {
    return op_cast<Draw<Keep>>(one.op) != nullptr || op_cast<Draw<Uniform>>(one.op) != nullptr ||
           op_cast<Draw<Normal>>(one.op) != nullptr;
  };
  const auto* loop = op_cast<Scan>(node.op);
  if (loop == nullptr || !has_node(loop->body, is_draw)) return node;
  Scan plain = *loop;
  plain.body = empty_like(loop->body);
  plain.known_axes = std::make_shared<Scan::KnownAxes>();
  for (Id id = 0; id < loop->body.node_count(); ++id) {
    const Node& own = loop->body.node(id);
    Vars inputs;
    for (const Id input : own.inputs) inputs.push_back(plain.body.var(input));
    if (is_draw(own)) {
      plain.body.constant(Tensor(loop->body.type(own.first_output)));
    } else {
      plain.body.add(own.op, inputs);
    }
  }
  return graph.add(make_op(std::move(plain)), graph.inputs_of(node))[0].node();
}

}  // namespace

Steps steps_along(int axis, const Var& x, const Var& lengths) {
  return {{axis}, x.size(0) == 1 ? AxisPlace() : AxisPlace{0}, lengths.id(), x.size(axis)};
}

Var lengths_along(const Var& x, const Steps& steps) {
  return x.graph().var(recounted(x.graph(), steps, steps.place.length(x.type())).lengths);
}

Var real_steps(const Graph& graph, const Steps& steps) {
  const Var lengths = graph.var(steps.lengths);
  return lengths.dtype() == DType::boolean ? lengths : sequence_mask(lengths, steps.count);
}

Var spread(Var table, const Steps& steps, const Shape& shape) {
  Type own{table.dtype(), Shape::filled(shape.size(), 1)};
  for (const AxisPlace& place : {steps.place, steps.samples}) {
    if (place.has_axis()) own.shape[place.axis] = shape[place.axis];
  }
  const auto [first, second] = std::minmax(steps.samples, steps.place);
  if (first == steps.place) table = transpose(table);
  if (own.size() == table.size()) return reshape(table, own.shape);

  // Reshapes have merged other axes with these two: before them, between them or after them.
  const Index before = first.has_axis() ? first.repeats(own) : 1;
  const Index between = second.repeats(own) / (before * table.size(0));
  const Index after = own.size() / (before * between * table.size());
  return reshape(broadcast_to(reshape(table, {1, table.size(0), 1, table.size(1), 1}),
                              {before, table.size(0), between, table.size(1), after}),
                 own.shape);
}

Var real_elements(const Var& x, const Padding& padding) {
  Var all;
  for (const Steps& steps : padding) {
    const Var own = spread(real_steps(x.graph(), steps), steps, x.shape());
    all = all.has_value() ? all & own : own;
  }
  return all;
}

Var with_padding_of(const Var& x, const Padding& padding, const Term& value) {
  return padding.empty() ? x : where(real_elements(x, padding), x, value);
}

std::vector<Way> ways_through(const Graph& graph, const Node& node, const std::vector<Padding>& inputs) {
  std::vector<Way> ways;
  if (std::ranges::all_of(inputs, &Padding::empty)) return ways;
  const Node& plain = without_draws(graph, node);
  const std::size_t count = op_cast<Guard>(node.op) != nullptr ? 1 : inputs.size();  // a condition leads to no output
  for (std::size_t i = 0; i < count; ++i) {
    for (const Steps& steps : inputs[i]) {
      ways.push_back({i, steps, passage_through(graph, plain, i, steps.place),
                      steps.samples.has_axis() ? passage_through(graph, plain, i, steps.samples) : std::nullopt});
    }
  }
  return ways;
}

std::optional<Resizing> resizing_on(const Graph& graph, const Node& node, const Way& way) {
  if (graph.type(way.steps.lengths).dtype != DType::i64) return std::nullopt;
  const AxisRule::Window& window = way.along->windows[way.input];
  Types inputs = graph.input_types(node);
  Index& size = inputs[way.input].shape[way.steps.place.axis];
  const int axis = way.along->outputs[0].axis;
  const Index given = size;
  const Index made = graph.type(node.first_output).shape[axis];
  Resizing resizing{window.scale, made - given * window.scale, window.stride, false};
  if (window.stride > 1) {
    // One size does not show how the op rounds, but the next at which its output grows does. An op that holds its
    // output's size, as a slice does, is taken to go on to the end.
    while (size < given + window.stride && node.op->setup(inputs)[0].shape[axis] == made) ++size;
    const bool has_grown = node.op->setup(inputs)[0].shape[axis] > made;
    resizing.offset = has_grown ? (made + 1) * window.stride - size : window.stride - 1 - window.last;
  }
  resizing.reads_padding = resizing.offset + window.last >= window.stride;
  return resizing.of(given) == made ? std::optional(resizing) : std::nullopt;
}

void follow_way(const Graph& graph, const Node& node, const Way& way, std::span<Padding> outputs) {
  Steps steps = way.steps;
  if (way.is(AxisRule::slides)) {
    const Resizing resizing = resizing_on(graph, node, way).value();
    const Var given = lengths_along(graph.var(node.inputs[way.input]), steps);
    Var lengths = resized_lengths(given, resizing.scale, resizing.offset, resizing.stride);
    // A window that holds nothing but an op's own padding has no maximum and no average.
    if (resizing.of(0) > 0 && op_cast<InsertSlices>(node.op) == nullptr) lengths = where(given > 0, lengths, 0);
    steps.lengths = lengths.id();
    steps.count = way.along->outputs[0].length(graph.type(node.first_output));
  }
  for (Id i = 0; i < node.output_count; ++i) {
    steps.place = way.along->outputs[i];
    steps.samples = way.across ? way.across->outputs[i] : AxisPlace();
    if (!steps.place.has_axis() || steps.samples.has_axis() != way.steps.samples.has_axis()) continue;
    const Index size = steps.place.length(graph.type(node.first_output + i));
    add_steps(graph, size % steps.count == 0 ? steps : recounted(graph, steps, size), outputs[i]);
  }
}

bool cuts_end(const Graph& graph, const Node& node, const std::vector<Way>& ways) {
  const auto* part = op_cast<Slice>(node.op);
  if (part == nullptr || ways.size() != 1 || !ways[0].keeps_samples()) return false;
  const Steps& steps = ways[0].steps;
  const int axis = steps.place.axis;
  if (!ways[0].is(AxisRule::slides) && part->whole_axis != axis) return false;
  return ways[0].along && part->region.start[axis] == 0 && part->region.step[axis] == 1 && part->shape[axis] > 1 &&
         graph.type(node.inputs[0]).shape[axis] == steps.count && graph.type(steps.lengths).dtype == DType::i64;
}

void Crops::note(Id value, const Padding& padding) {
  for (const Steps& steps : padding) by_lengths_.try_emplace(steps.lengths, Crop{steps, value, steps.place.axis});
}

std::vector<Crops::Crop> Crops::find(const Graph& graph, const Node& node, const std::vector<Way>& ways) const {
  if (!cuts_end(graph, node, ways)) return {};
  Steps steps = ways[0].steps;
  steps.count = graph.type(node.first_output).shape[steps.place.axis];
  const Id first = by_lengths_.begin()->first;
  std::vector<Id> behind = nodes_behind({graph.var(steps.lengths)}, [&](Id value) { return value < first; });
  std::ranges::reverse(behind);
  std::vector<Crop> crops;
  for (const Id id : behind) {
    const auto earlier = by_lengths_.find(graph.node(id).first_output);
    if (earlier == by_lengths_.end() || earlier->second.steps.count != steps.count) continue;
    steps.lengths = earlier->first;
    crops.push_back({steps, earlier->second.like, earlier->second.axis});
  }
  return crops;
}

}  // namespace cotan::detail_
