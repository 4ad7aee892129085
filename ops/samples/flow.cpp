#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/samples/flow.hpp>

namespace cotan::detail_ {
namespace {

/// A random draw, or state that the model keeps for each sample.
bool is_each_samples_own(const OpPtr& op) {
  const auto* read = op_cast<Read>(op);
  return read != nullptr ? read->parameter.role() == Role::state
                         : op_cast<Draw<Keep>>(op) != nullptr || op_cast<Draw<Uniform>>(op) != nullptr ||
                               op_cast<Draw<Normal>>(op) != nullptr;
}

/// The nodes between a trace's inputs and the values of its outputs, in order. A guard's condition changes no value.
std::vector<const Node*> nodes_between(const TracedBatch& trace) {
  const Graph& graph = trace.inputs[0].graph();
  std::vector<bool> is_input(graph.value_count());
  std::vector<bool> is_needed(graph.node_count());
  const auto need = [&](Id value) {
    is_needed[graph.producer(value)] = is_needed[graph.producer(value)] || !is_input[value];
  };
  for (const Var& input : trace.inputs) is_input[input.id()] = true;
  for (const Var& output : trace.outputs) need(output.id());
  std::vector<const Node*> nodes;
  for (Id id = graph.node_count() - 1; id >= 0; --id) {
    if (!is_needed[id]) continue;
    const Node& node = *nodes.emplace_back(&graph.node(id));
    std::ranges::for_each(op_cast<Guard>(node.op) != nullptr ? node.inputs.first(1) : node.inputs, need);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

}  // namespace

SampleFlow::SampleFlow(TracedBatch trace) : trace_(std::move(trace)) {
  for (const Var& input : trace_.inputs) set_place(input.id(), {0});
  walk(nodes_between(trace_));
}

bool SampleFlow::is_on_first_axis(const Var& value) const {
  return place(value.id()) == AxisPlace{0} && value.size(0) == trace_.samples();
}

// Lining a value up with the samples gives it their axis, perhaps after a node that reads it has had its turn.
void SampleFlow::walk(const std::vector<const Node*>& nodes) {
  for (bool again = true; again;) {
    again = false;
    for (const Node* node : nodes) {
      const auto lead = std::ranges::find_if(node->inputs, [&](Id input) { return place(input).has_axis(); });
      if (lead == node->inputs.end() || !passed_.try_emplace(node).second) continue;
      again = true;
      if (pass(*node, lead - node->inputs.begin())) continue;
      mixer_ = node;
      return;
    }
  }
}

bool SampleFlow::pass(const Node& node, std::size_t lead) {
  if (op_cast<Guard>(node.op) != nullptr) return lead > 0 || set_place(node.first_output, place(node.inputs[0]));
  const bool has_rules = op_cast<Reshaping>(node.op) != nullptr ||
                         node.op->axes(graph().input_types(node), graph().output_types(node)).has_value();
  if (has_rules) {
    if (const std::optional<Passage> passage = passage_through(graph(), node, lead, place(node.inputs[lead])))
      return pass_by_rule(node, *passage);
  }
  // An op with a random draw inside, such as a loop with dropout, names no rule, and its lowering shows why.
  const Graph::Scope scope(graph(), node.origin);
  const Id first = graph().node_count();
  const std::optional<Vars> lowered = lower_node(graph(), node, graph().inputs_of(node));
  if (!lowered) return !has_rules && pass_unknown(node, lead);
  std::vector<const Node*> inner;
  for (Id id = first; id < graph().node_count(); ++id) inner.push_back(&graph().node(id));
  const std::size_t known_totals = totals_.size();
  walk(inner);
  return mixer_ == nullptr && totals_.size() == known_totals && pass_lowering(node, *lowered);
}

bool SampleFlow::pass_by_rule(const Node& node, const Passage& passage) {
  if (passage.kind != AxisRule::keeps && passage.kind != AxisRule::sums) return false;
  if (passage.kind == AxisRule::sums) totals_.push_back(&node);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!line_up(node.inputs[i], passage.inputs[i])) return false;
  }
  Id output = node.first_output;
  return std::ranges::all_of(passage.outputs, [&](AxisPlace at) { return set_place(output++, at); });
}

bool SampleFlow::pass_lowering(const Node& node, const Vars& lowered) {
  passed_[&node] = lowered;
  Id output = node.first_output;
  return std::ranges::all_of(lowered, [&](const Var& value) { return set_place(output++, place(value.id())); });
}

bool SampleFlow::pass_unknown(const Node& node, std::size_t lead) {
  if (std::ranges::count(unknown_, node.op, &Node::op) == 0) unknown_.push_back(&node);  // once for a loop's steps
  const AxisPlace at = place(node.inputs[lead]);
  const Shape leading = graph().type(node.inputs[lead]).shape.slice(0, at.axis + 1);
  const auto starts_alike = [&](const Var& x) {
    return x.rank() >= leading.size() && x.shape().slice(0, leading.size()) == leading;
  };
  // An output of another shape is taken to have the samples first. The test shows whether it does.
  const auto fits = [&](const Var& y) {
    return y.rank() > 0 && set_place(y.id(), starts_alike(y) ? at : AxisPlace{0});
  };
  return std::ranges::all_of(node.inputs, [&](Id input) { return place(input).outer == 1; }) &&
         std::ranges::all_of(graph().outputs_of(node), fits);
}

bool SampleFlow::line_up(Id value, AxisPlace at) {
  std::vector<std::pair<Id, AxisPlace>> pending{{value, at}};
  while (!pending.empty()) {
    std::tie(value, at) = pending.back();
    pending.pop_back();
    if (place(value) == at) continue;
    if (!set_place(value, at)) return false;
    const Node& node = graph().var(value).node();
    if (const auto* constant = op_cast<Constant>(node.op)) {
      if (!common_sample(constant->value, at, trace_.samples())) return false;
    } else if (!is_each_samples_own(node.op)) {
      const std::optional<Passage> passage =
          passage_through(graph(), node, node.inputs.size() + value - node.first_output, at);
      if (!passage || passage->kind != AxisRule::keeps) return false;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) pending.emplace_back(node.inputs[i], passage->inputs[i]);
    }
  }
  return true;
}

// After a reshape, a sample may have several positions of an axis, but a position must not have several samples.
bool SampleFlow::set_place(Id value, AxisPlace at) {
  places_.resize(graph().value_count());
  if (places_[value].has_axis()) return places_[value] == at;
  places_[value] = at;
  return !at.has_axis() || at.length(graph().type(value)) % trace_.samples() == 0;
}

Var SampleFlow::test_of_unknown() const {
  Var passes = graph().constant(1, DType::boolean);
  for (const Node* node : unknown_) {
    const Graph::Scope scope(graph(), node->origin);
    for (const Index sample : {Index{0}, trace_.samples() - 1}) {
      const auto part_of = [&](const Var& x) {
        const AxisPlace at = place(x.id());
        const Index length = at.has_axis() ? x.size(at.axis) / trace_.samples() : 0;
        return at.has_axis() ? slice(x, at.axis, {sample * length, (sample + 1) * length}) : x;
      };
      Vars inputs = graph().inputs_of(*node);
      std::ranges::transform(inputs, inputs.begin(), part_of);
      for (Id output = node->first_output; const Var& alone : graph().add(node->op, inputs)) {
        const Var in_batch = cast(part_of(graph().var(output++)), DType::f64);
        if (alone.shape() != in_batch.shape()) return graph().constant(0, DType::boolean);
        passes = passes & agree(cast(alone, DType::f64), in_batch, mean(abs(in_batch)), alone.dtype());
      }
    }
  }
  return passes;
}

std::optional<std::string> SampleFlow::why_mixed(const TracedBatch& other, const Evaluate& evaluate) const {
  if (mixer_ != nullptr) return graph().describe(*mixer_) + " mixes the samples, or tells their positions apart";
  if (!totals_.empty()) return graph().describe(*totals_[0]) + " mixes the samples";
  for (const Var& output : trace_.outputs) {
    if (place(output.id()).has_axis() && !is_on_first_axis(output))
      return graph().describe(output.node()) + " gives an output whose first axis does not count the samples";
  }
  const auto [numbers, node] = differences(other, evaluate);
  if (node == nullptr && numbers.empty()) return std::nullopt;
  return graph().describe(node != nullptr ? *node : graph().var(numbers.begin()->first).node()) +
         " depends on the count of samples";
}

std::optional<std::vector<std::byte>> common_sample(const Tensor& constant, AxisPlace place, Index samples) {
  const Index run = constant.type().bytes() / place.repeats(constant.type());
  const Index each = run / samples;
  std::vector<std::byte> common;
  for (const std::byte* first = constant.data(); first != constant.data() + constant.type().bytes(); first += run) {
    if (!std::equal(first + each, first + run, first)) return std::nullopt;
    common.insert(common.end(), first, first + each);
  }
  return common;
}

Var spread_over(const Var& numbers, const Type& type, AxisPlace place) {
  Shape shape = Shape::filled(type.rank(), 1);
  shape[place.axis] = type.shape[place.axis];
  const Index samples = numbers.size();
  return reshape(broadcast_to(reshape(numbers, {samples, 1}), {place.outer, samples, place.length(type) / samples}),
                 shape);
}

Var agree(const Var& a, const Var& b, const Var& scale, DType dtype) {
  const double of_floats = is_half(dtype) ? 2e-2 : 1e-4;
  const double tolerance = dtype == DType::f64 ? 1e-9 : of_floats;
  const Var differ = (abs(a - b) > tolerance * (abs(b) + scale + tolerance)) | (is_finite(b) & ~is_finite(a)) |
                     (is_finite(a) & ~is_finite(b));
  return equal(sum(cast(differ, DType::f32)), 0);
}

}  // namespace cotan::detail_
