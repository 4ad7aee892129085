// Where a block's ops get their operands: from the block, a history, the prelude, a state, or the clock.
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/stream/block.hpp>

namespace cotan::detail {
namespace {

bool is_all_zeros(Var x) {
  while (made_by<Reshaping>(x) != nullptr || made_by<Broadcast>(x) != nullptr || made_by<Slice>(x) != nullptr ||
         made_by<Transpose>(x) != nullptr)
    x = x.input(0);
  const auto* constant = made_by<Constant>(x);
  return constant != nullptr && constant->value == Tensor(x.type());
}

/// Whether each step of a constant is the same as the first, and whether each is its own number.
std::pair<bool, bool> pattern_of(const Tensor& value, AxisPlace place) {
  const Index steps = place.length(value.type());
  const Index width = value.size() / place.repeats(value.type()) / steps;
  bool repeats = true;
  bool counts = true;
  for (Index i = 0; i < value.size() && (repeats || counts); ++i) {
    const Index step = i / width % steps;
    repeats = repeats && value.at(i) == value.at(i - step * width);
    counts = counts && value.at(i) == static_cast<double>(step);
  }
  return {repeats, counts};
}

}  // namespace

Var as_rows(const Var& x, AxisPlace place) {
  return reshape(x, {place.repeats(x.type()), place.length(x.type()), strides_of(x.shape())[place.axis]});
}

Var from_rows(const Var& rows, const Type& type, AxisPlace place) {
  return reshape(rows, with_steps(type, place, rows.size(1)).shape);
}

Var along_axis(const Var& list, int axis, int rank) {
  Shape shape = Shape::filled(rank, 1);
  shape[axis] = list.size();
  return reshape(list, shape);
}

Var Block::read(Id value, AxisPlace place, Part part) {
  if (const Flow* flow = flow_of(value)) return read(*flow, part, {1, 1, part.count}, std::nullopt);
  if (!generated_.contains({value, part}))
    generated_.emplace(std::pair(value, part), generate_part(value, place, part));
  return generated_.at({value, part});
}

Var Block::read(const Flow& flow, Part part, const Recall& rows, std::optional<double> padding) {
  const Type& type = flow.block.type();
  if (part.steps == 0) return from_rows(read_prelude(flow, part, padding.value_or(0)), type, flow.place);
  const Index back = flow.ahead - part.first;
  const bool masks = padding && flow.ahead < 0;
  if (back == 0 && part.count == part.steps && !masks) return flow.block;

  const auto block = [&] {
    const Var all = as_rows(flow.block, flow.place);
    if (!masks) return all;
    return where(along_axis(positions({flow.ahead, part.steps, part.steps}) >= 0, 1, 3), all, padding.value_or(0));
  };
  if (back <= 0) return from_rows(slice(block(), 1, {-back, part.count - back}), type, flow.place);

  auto& [steps, ring] = histories_[{flow.block.id(), back, masks ? padding : std::nullopt}];
  if (!ring.has_value()) {
    steps = block();
    ring = history(steps, back, flow.channels_first);
  }
  ++note_on(ring).readers;
  const bool is_uniform = flow.ahead <= 0 || (flow.fill && (part.first >= 0 || !padding || flow.fill == padding));
  const Var start = is_uniform ? graph_.constant((flow.ahead > 0 ? flow.fill : padding).value_or(0), type.dtype)
                               : read_prelude(flow, {part.first, back, 0}, padding.value_or(0));
  return from_rows(apply(rows, steps, ring, now(part.steps), start), type, flow.place);
}

Var Block::read_prelude(const Flow& flow, Part part, double padding) const {
  const Index end = part.first + part.count;
  if (end <= 0) {
    const Var rows = as_rows(flow.block, flow.place);
    return broadcast_to(graph_.constant(padding, rows.dtype()), {rows.size(0), part.count, rows.size(2)});
  }
  return pad(as_rows(flow.prelude, flow.place), {0, -part.first, 0}, {0, end - flow.ahead, 0}, padding);
}

Var Block::generate_part(Id value, AxisPlace place, Part part) {
  const Var whole = graph_.var(value);
  const Node& node = whole.node();
  const Graph::Scope scope(graph_, node.origin);
  const Type type = with_steps(whole.type(), place, part.count);
  if (const auto* constant = made_by<Constant>(whole)) {
    const auto [repeats, counts] = pattern_of(constant->value, place);
    const Shape rows = as_rows(whole, place).shape();
    const auto spread = [&](const Var& x) {
      return reshape(broadcast_to(x, {rows[0], part.count, rows[2]}), type.shape);
    };
    if (repeats) {
      return spread(graph_.constant(generate({type.dtype, {rows[0], 1, rows[2]}}, [&](Index i) {
        return constant->value.at(i / rows[2] * rows[1] * rows[2] + i % rows[2]);
      })));
    }
    counts_padding_ = has_state = true;
    if (part.steps > 0) note_on(clock_now_).steps = part.steps / units_;
    if (counts) return spread(along_axis(cast(positions(part, /*valid=*/true), type.dtype), 1, 3));
  }
  if (made_by<SequenceMask>(whole) != nullptr && place == AxisPlace{1}) return mask_of(whole, part);
  if (made_by<Draw<Keep>>(whole) != nullptr || made_by<Draw<Uniform>>(whole) != nullptr ||
      made_by<Draw<Normal>>(whole) != nullptr)
    return add_resized(graph_, node.op, {fixed(node.inputs[0])}, {type})[0];

  const Id output = value - node.first_output;
  const std::optional<Passage> passage = passage_through(graph_, node, node.inputs.size() + output, place);
  if (passage && (passage->kind == AxisRule::keeps ||
                  (passage->kind == AxisRule::carries && passage->windows[0] == AxisRule::Window::so_far(false))))
    return on_part(node, *passage, part)[output];
  // What is left is a table with a row for each step. If it was made for the trial's length, two trials will differ.
  const auto* piece = made_by<Slice>(whole);
  if (!passage || piece == nullptr || piece->region.step[place.axis] != 1) return look_up(fixed(value), place, part);
  Slice all = *piece;
  all.shape[place.axis] = whole.input(0).size(place.axis) - piece->region.start[place.axis];
  return look_up(apply(all, fixed(node.inputs[0])), place, part);
}

Var Block::look_up(const Var& table, AxisPlace place, Part part) {
  const Index steps = place.length(table.type());
  const Var rows = within(positions(part, /*valid=*/true), steps - 1, "stream", [steps](Index, Index) {
    return message("it is past the ", steps, " steps of a table that has a row for each");
  });
  counts_padding_ = has_state = true;
  return from_rows(gather(as_rows(table, place), 1, rows), table.type(), place);
}

Var Block::mask_of(const Var& mask, Part part) {
  const Index samples = mask.size(0);
  if (part.steps == 0) return graph_.constant(ones({samples, part.count}, DType::boolean));
  const Index extra = excess(mask.id(), {1}, part.steps);
  Var lengths = mask_lengths.emplace_back(fixed(mask.input(0).id()));
  lengths = guarded(lengths, (lengths >= 0) & (lengths <= real(part.steps) + extra), "sequence_mask",
                    "a length is below 0, or above the block's count of steps");
  if (!lengths_.has_value()) {
    lengths_ = lengths - extra;
    longest_ = real(part.steps);
  }
  return part.first + arange(graph_, part.count) < reshape(lengths, {samples, 1});
}

Var Block::history(const Var& rows, Index capacity, bool channels_first) {
  const Parameter ring = graph_.stream_state({rows.dtype(), {rows.size(0), capacity, rows.size(2)}});
  Var before = graph_.parameter(ring);
  note_on(before) = {StreamSlots::Note::history, rows.size(1) / units_, 0, channels_first};
  if (capacity > 0) update(ring, apply(Record{}, before, rows, now(rows.size(1)), real(rows.size(1))));
  counts_padding_ = has_state = true;
  return before;
}

std::pair<Parameter, Var> Block::state(const Var& initial, StreamSlots::Note::Kind kind) {
  const Parameter kept = graph_.stream_state(initial.type());
  const Var last = graph_.parameter(kept);
  note_on(last).kind = kind;
  has_state = true;
  return {kept, is_all_zeros(initial) ? last : where(clock_now_ > 0, last, initial)};
}

StreamSlots::Note& Block::note_on(const Var& slot) const {
  StreamSlots* rehearsal = context_of(graph_).rehearsal;
  StreamSlots& slots = rehearsal != nullptr ? *rehearsal : slots_of(graph_.options().stream.value());
  return slots.notes[made_by<Read>(slot)->parameter.identity()];
}

void Block::update(const Parameter& state, const Var& value) {
  graph_.update(state, value);
  updates.push_back(value);
}

Var Block::now(Index steps) const { return steps == units_ ? clock_now_ : clock_now_ * (steps / units_); }

Var Block::real(Index steps) const {
  if (!count_.has_value()) return graph_.constant(static_cast<double>(steps), DType::i64);
  return steps == units_ ? count_ : count_ * (steps / units_);
}

Var Block::positions(Part part, bool valid) const {
  Var offsets = arange(graph_, part.count);
  if (part.steps == 0) return part.first + offsets;
  const bool may_end_early = valid && count_.has_value();
  if (may_end_early) offsets = minimum(offsets, real(part.steps) - 1);
  const Var all = now(part.steps) + (part.first + offsets);
  return may_end_early || (valid && part.first < 0) ? maximum(all, 0) : all;
}

Var Block::has_begun(Part part) const { return part.first < 0 ? positions(part) >= 0 : Var(); }

Var Block::last_real(const Var& x, int axis, Part part, const Var& before) const {
  if (!count_.has_value() || part.steps == 0) return slice(x, axis, {-1});
  return where(count_ > 0, gather(x, axis, reshape(real(part.steps) - 1, {1})), before);
}

}  // namespace cotan::detail
