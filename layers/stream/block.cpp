#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/layers/detail/unknown_op.hpp>
#include <cotan/layers/stream/block.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/sequence.hpp>
#include <cotan/ops/scan/node.hpp>
#include <numeric>

namespace cotan::detail_ {
namespace {

constexpr const char* needs_the_end = "it gives earlier steps a result that needs the end of the sequence";

bool is_sequence_layer(const Graph& graph, const Node& node, const Passage& passage) {
  if (is_scan(node.op)) return passage.kind == AxisRule::carries;
  const bool has_window = op_cast<Convolution>(node.op) != nullptr || op_cast<Pooling>(node.op) != nullptr;
  return has_window && passage.kind == AxisRule::slides && graph.type(node.first_output).rank() == 3;
}

/// The one step that a gather picks, as PyTorch's x[:, -1] does.
std::optional<Index> fixed_index(const Graph& graph, const Node& node, AxisPlace place) {
  const auto* op = op_cast<Gather>(node.op);
  if (op == nullptr || op->scatter_to || place != AxisPlace{static_cast<int>(op->axis)}) return std::nullopt;
  const auto* index = made_by<Constant>(graph.var(node.inputs[1]));
  return index != nullptr && index->value.size() == 1 ? std::optional(index->value.to_vector<Index>()[0])
                                                      : std::nullopt;
}

/// The `sequence_mask` that is all that a mask of keys says, if there is one.
Var mask_of_lengths(Var mask) {
  const Index keys = mask.size(-1);
  while (made_by<Reshaping>(mask) != nullptr || made_by<Broadcast>(mask) != nullptr) mask = mask.input(0);
  return made_by<SequenceMask>(mask) != nullptr && mask.size(1) == keys ? mask : Var();
}

}  // namespace

Block::Block(const Trial& trial, Vars inputs, const std::vector<AxisPlace>& places, Index units, Var count)
    : trial_(trial),
      graph_(inputs[0].graph()),
      units_(units),
      count_(std::move(count)),
      clock_(graph_.stream_state({DType::i64, {}})),
      clock_now_(graph_.parameter(clock_)) {
  note_on(clock_now_).kind = StreamSlots::Note::clock;
  for (std::size_t i = inputs.size(); i-- > 0;) {
    if (!places[i].has_axis()) continue;
    given_steps_ = places[i].length(inputs[i].type());
    trial_steps_ = places[i].length(trial.inputs[i].type());
    add_flow(trial.inputs[i].id(), {inputs[i], places[i]});
  }
}

void Block::build() {
  visit_all(trial_.roots(), trial_.first_node);
  for (const Var& output : trial_.outputs) {
    const auto end = ends_.find(output.id());
    if (end != ends_.end() && end->second.kind != End::last) {
      refuse_stream(*end->second.node, end->second.kind == End::late
                                           ? reads_later_steps
                                           : "it would give the first step for ever. The latest has the position -1");
    }
    const Flow* flow = flow_of(output.id());
    const Graph::Scope scope(graph_, output.node().origin);
    output_places.push_back(flow != nullptr ? flow->place : AxisPlace());
    outputs.push_back(flow != nullptr ? read(output.id(), flow->place, {0, flow->steps(), flow->steps()})
                                      : fixed(output.id()));
  }
  for (const Graph::Body::State& state : trial_.updates) {
    if (flow_of(state.after.id()) != nullptr) refuse_stream(state.after.node(), "it stores all steps in a parameter");
    update(state.parameter, fixed(state.after.id()));
  }
  finish();
}

void Block::finish() {
  Var next = clock_now_ + real(units_);
  if (lengths_.has_value() && counts_padding_) {
    const auto [ended, has_ended] = state(graph_.constant(zeros(lengths_.shape(), DType::boolean)));
    update(ended, has_ended | (lengths_ < longest_));
    next = guarded(next, ~has_ended | (lengths_ <= 0), "stream",
                   "a sample goes on after a block in which it was padded. With this model, only its last may be");
  }
  update(clock_, next);
}

void Block::visit_all(const Vars& roots, Id first_node) {
  const std::vector<Id> nodes = nodes_behind(roots, [&](Id value) { return graph_.producer(value) < first_node; });
  for (const Var& root : roots) used_.insert(root.id());
  for (const Id id : nodes) used_.insert(graph_.node(id).inputs.begin(), graph_.node(id).inputs.end());
  for (const Id id : nodes) visit(graph_.node(id));
}

void Block::visit(const Node& node) {
  const Graph::Scope scope(graph_, node.origin);
  const auto lead = std::ranges::find_if(node.inputs, [&](Id input) { return flows_.contains(input); });
  if (visit_special(node)) return;
  if (lead == node.inputs.end()) return visit_fixed(node);

  const std::optional<Passage> passage =
      passage_through(graph_, node, lead - node.inputs.begin(), flows_.at(*lead).place);
  const bool has_axes = node.op->axes(graph_.input_types(node), graph_.output_types(node)).has_value();
  const bool keeps = passage && passage->kind == AxisRule::keeps;
  // An op keeps its own kernel and gradient where it can. But only its lowering shows what it makes of the length.
  const bool stays = keeps && (has_axes || context_of(graph_).rehearsal == nullptr);
  if (!has_axes && !stays && visit_lowering(node)) return;
  if (!passage && !has_axes && op_cast<Reshaping>(node.op) == nullptr)
    return visit_unknown(node, flows_.at(*lead).place);
  if (!passage) refuse_stream(node, "it mixes the steps, and may read later ones");
  if (passage->kind == AxisRule::sums)
    refuse_stream(node, "it reduces all steps, as a mean or the statistics of a norm over them do");
  meets_layer = meets_layer || is_sequence_layer(graph_, node, *passage);
  const bool picks_one =
      op_cast<Slice>(node.op) != nullptr && !keeps && passage->outputs[0].length(graph_.type(node.first_output)) == 1;
  picks_one ? visit_end(node, *passage) : pass(node, *passage);
}

void Block::visit_unknown(const Node& node, AxisPlace place) {
  Passage passage{AxisRule::keeps, {}, std::vector(node.output_count, place)};
  passage.windows.resize(node.inputs.size());
  std::vector<bool> cut;
  for (const Id input : node.inputs) {
    cut.push_back(flows_.contains(input));
    passage.inputs.push_back(cut.back() ? place : AxisPlace());
  }
  if (!seems_to_keep(node.op, graph_.input_types(node), cut, place.axis))
    refuse_stream(node, "it has no member axes and no lowering, and on made-up data it does not keep the steps apart");
  pass(node, passage);
}

void Block::visit_fixed(const Node& node) {
  if (std::ranges::none_of(node.inputs, [&](Id input) { return rebuilt_.contains(input); })) return;
  Vars inputs;
  for (const Id input : node.inputs) inputs.push_back(fixed(input));
  Id value = node.first_output;
  for (const Var& output : graph_.add(node.op, inputs)) {
    for (const Id input : node.inputs) inherit_end(value, input);
    rebuilt_[value++] = output;
  }
}

bool Block::visit_special(const Node& node) {
  if (const auto* layer = op_cast<OwnStream>(node.op)) {
    visit_own_stream(node, *layer);
    return true;
  }
  const auto lead = std::ranges::find_if(node.inputs, [&](Id input) { return flows_.contains(input); });
  if (lead == node.inputs.end()) return false;
  Flow flow = flows_.at(*lead);
  if (op_cast<FusedAttention>(node.op) != nullptr && flow.place.axis == 1) {
    visit_attention(node);
  } else if (op_cast<Guard>(node.op) != nullptr) {  // whose condition may have any shape
    const auto in_block = [&](Id input) { return flows_.contains(input) ? flows_.at(input).block : fixed(input); };
    flow.block = graph_.add(node.op, {in_block(node.inputs[0]), in_block(node.inputs[1])})[0];
    if (lead == node.inputs.begin()) {
      add_flow(node.first_output, flow);
    } else {
      rebuilt_[node.first_output] = flow.block;
    }
  } else if (const std::optional<Index> position = fixed_index(graph_, node, flow.place)) {
    const Id first_node = graph_.node_count();
    const Var step = select(graph_.var(*lead), flow.place.axis, *position);
    visit_instead(node, {reshape(step, graph_.type(node.first_output).shape)}, first_node);
  } else if (const auto* pieces = op_cast<InsertSlices>(node.op);
             pieces != nullptr && !pieces->adds() && graph_.type(*lead).shape == pieces->shape) {
    add_flow(node.first_output, flow);  // the other pieces are empty
  } else {
    return false;
  }
  return true;
}

bool Block::visit_lowering(const Node& node) {
  const Id first_node = graph_.node_count();
  const std::optional<Vars> lowered = lower_node(graph_, node, graph_.inputs_of(node));
  if (lowered) visit_instead(node, *lowered, first_node);
  return lowered.has_value();
}

void Block::visit_instead(const Node& node, const Vars& outputs, Id first_node) {
  try {
    visit_all(outputs, first_node);
  } catch (const Error& error) {
    const std::string place = message(node.origin);
    const std::string_view said = error.what();
    fail(place, node.op->name(), ": ", said.substr(said.starts_with(place) ? place.size() : 0));
  }
  Id value = node.first_output;
  for (const Var& output : outputs) {
    if (const Flow* flow = flow_of(output.id())) {
      add_flow(value++, *flow);
      continue;
    }
    inherit_end(value, output.id());
    rebuilt_[value++] = fixed(output.id());
  }
}

void Block::visit_own_stream(const Node& node, const OwnStream& layer) {
  Vars inputs;
  for (const Id input : node.inputs) {
    const Flow* flow = flow_of(input);
    inputs.push_back(flow != nullptr ? read(input, flow->place, {0, flow->steps(), flow->steps()}) : fixed(input));
  }
  has_state = true;
  takes_count = false;
  const Graph::Scope scope(graph_, node.origin, layer.phase);
  Id value = node.first_output;
  for (const Var& output : layer.forward(inputs)) {
    const Shape& whole = graph_.type(value).shape;
    const auto axis = static_cast<int>(std::ranges::mismatch(whole, output.shape()).in1 - whole.begin());
    if (axis < whole.size()) {
      add_flow(value, {output, {axis}});
    } else {
      rebuilt_[value] = output;
      ends_[value] = {End::last, &node};
    }
    ++value;
  }
}

// The first step stays what it is. The last is that of the sequence so far.
void Block::visit_end(const Node& node, const Passage& passage) {
  const Flow& flow = flows_.at(node.inputs[0]);
  const Index steps = flow.steps();
  const int axis = flow.place.axis;
  const Index position = passage.windows[0].first;
  const bool is_last = position == graph_.type(node.inputs[0]).shape[axis] - 1;
  Var step;
  if (position < flow.ahead) {
    step = slice(flow.prelude, axis, {position, position + 1});
  } else {
    if (!is_last && (position > 0 || flow.ahead < 0))
      refuse_stream(node, "it picks one step, and a stream knows only the first and the latest");
    const auto [kept, before] = state(full_like(slice(flow.block, axis, {0, 1}), 0));
    step = is_last ? last_real(flow.block, axis, {flow.ahead, steps, steps}, before)
                   : where(clock_now_ > 0, before, slice(flow.block, axis, {0, 1}));
    update(kept, step);
  }
  Slice rest = *op_cast<Slice>(node.op);
  rest.region.start[axis] = 0;
  rebuilt_[node.first_output] = apply(rest, step);
  const bool is_late = is_last && flow.ahead < excess(node.inputs[0], flow.place, steps);
  ends_[node.first_output] = {is_late ? End::late : is_last ? End::last : End::first, &node};
}

void Block::visit_attention(const Node& node) {
  const AttentionSettings& settings = op_cast<FusedAttention>(node.op)->settings;
  const auto streams = [&](Id input) { return flows_.contains(input) && flows_.at(input).place == AxisPlace{1}; };
  const auto streamed = std::ranges::count_if(node.inputs.first(3), streams);
  if (streams(node.inputs[0]) && streamed == 1 && !settings.causal) {
    Passage passage{AxisRule::keeps, std::vector<AxisPlace>(node.inputs.size()), {{1}}};
    passage.windows.resize(node.inputs.size());
    passage.inputs[0] = {1};
    if (settings.masked && graph_.type(node.inputs[3]).shape[2] > 1) passage.inputs[3] = {2};
    return pass(node, passage);
  }
  meets_layer = meets_layer || (streamed == 3 && settings.causal);
  const Var mask = settings.masked ? mask_of_lengths(graph_.var(node.inputs[3])) : Var();
  if (streamed < 3 || !settings.causal || settings.masked != mask.has_value()) {
    refuse_stream(node,
                  "self-attention must be causal by its option, and have no mask. Attention to a "
                  "memory must not be causal");
  }
  const Index steps = flows_.at(node.inputs[0]).steps();
  for (const Id input : node.inputs.first(3)) {
    if (flows_.at(input).steps() != steps) refuse_stream(node, "its queries and keys come at different rates");
  }
  if (mask.has_value()) read(mask.id(), {1}, {0, steps, steps});  // no real query reaches the padding, which comes last
  add_flow(node.first_output, {causal_attention(node, {0, steps, steps}), {1}});
}

Index Block::steps_through(const Node& node, const Passage& passage) {
  const bool is_insertion = op_cast<InsertSlices>(node.op) != nullptr && passage.kind == AxisRule::slides;
  Index steps = 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Flow* flow = flow_of(node.inputs[i]);
    const AxisRule::Window& window = passage.windows[i];
    const bool comes_after = is_insertion && steps > 0;
    const auto end = ends_.find(node.inputs[i]);
    if (end != ends_.end() && end->second.kind != End::first && !comes_after) refuse_stream(node, needs_the_end);
    if (flow == nullptr) continue;
    if (flow->place != passage.inputs[i] || comes_after) refuse_stream(node, "it pairs steps with other steps");
    if (window.last == AxisRule::Window::endless)
      refuse_stream(node, "it runs from the end of the sequence, as half of a two-way layer does");
    const Index given = flow->steps() * window.scale;
    missing_factor = window.stride / std::gcd(given, window.stride);
    graph_.require(missing_factor == 1, node.op->name(), ": a block of ", given_steps_,
                   " steps is not a multiple of the stride, ",
                   given_steps_ * window.stride / std::gcd(given, given_steps_ * window.stride));
    if (steps > 0 && steps != given / window.stride) refuse_stream(node, "its operands come at different rates");
    steps = given / window.stride;
  }
  return steps;
}

Flow Block::progress_through(const Node& node, const Passage& passage, Index steps) const {
  const auto first = std::ranges::find_if(passage.outputs, &AxisPlace::has_axis);
  Flow made{{}, {}, AxisRule::Window::endless};
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Flow* flow = flow_of(node.inputs[i]);
    if (flow == nullptr) continue;
    const AxisRule::Window& window = passage.windows[i];
    Index ahead = -floor_divide(window.last - flow->ahead * window.scale, window.stride);
    if (passage.kind == AxisRule::keeps) ahead = floor_divide(ahead, window.scale) * window.scale;
    if (ahead < made.ahead) made = {{}, {}, ahead, {}, {}, flow->late};
  }
  const auto number = static_cast<Id>(first - passage.outputs.begin());
  made.ahead = std::min(made.ahead, excess(node.first_output + number, *first, steps));
  if (made.late == nullptr) made.late = &node;
  if (made.ahead >= 0) made.late = nullptr;
  if (const auto* pieces = op_cast<InsertSlices>(node.op); pieces != nullptr && node.inputs.size() == 1) {
    const Flow& padded = flows_.at(node.inputs[0]);
    if (padded.ahead <= 0 || padded.fill == pieces->fill) made.fill = pieces->fill;
  }
  return made;
}

void Block::pass(const Node& node, const Passage& passage) {
  const Index steps = steps_through(node, passage);
  const Flow made = progress_through(node, passage, steps);
  const bool has_all_steps = std::ranges::all_of(node.inputs, [&](Id input) {
    const Flow* flow = flow_of(input);
    return flow == nullptr || flow->ahead == excess(input, flow->place, flow->steps());
  });
  const Vars blocks = on_part(node, passage, {made.ahead, steps, steps});
  const Vars preludes = made.ahead > 0 ? on_part(node, passage, {0, made.ahead, 0}) : Vars(blocks.size());
  for (Id i = 0; i < node.output_count; ++i) {
    const Id value = node.first_output + i;
    if (!blocks[i].has_value()) continue;
    if (passage.outputs[i].has_axis()) {
      const Var block = with_valid_padding(blocks[i], passage.outputs[i]);
      add_flow(value, {block, passage.outputs[i], made.ahead, preludes[i], made.fill, made.late});
      continue;
    }
    rebuilt_[value] = blocks[i];
    if (passage.kind == AxisRule::carries)
      ends_[value] = {has_all_steps ? End::last : End::late, made.late != nullptr ? made.late : &node};
  }
}

void Block::add_flow(Id value, Flow flow) {
  most_units = std::gcd(most_units, flow.steps());
  flows_.insert_or_assign(value, std::move(flow));
}

void Block::inherit_end(Id value, Id source) {
  const auto end = ends_.find(source);
  if (end == ends_.end()) return;
  End& own = ends_.try_emplace(value, end->second).first->second;
  if (own.kind < end->second.kind) own = end->second;
}

Index Block::excess(Id value, AxisPlace place, Index steps) const {
  return place.length(graph_.type(value)) - trial_steps_ * steps / given_steps_;
}

const Flow* Block::flow_of(Id value) const {
  const auto found = flows_.find(value);
  return found != flows_.end() ? &found->second : nullptr;
}

Var Block::fixed(Id value) const { return rebuilt_.contains(value) ? rebuilt_.at(value) : graph_.var(value); }

}  // namespace cotan::detail_
