// Where a block's ops get their operands: from the block, a history, the prelude, a state, or the clock.
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/layers/stream/block.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail_ {
namespace {

bool is_all_zeros(Var x) {
  while (made_by<Reshaping>(x) != nullptr || made_by<Broadcast>(x) != nullptr || made_by<Slice>(x) != nullptr ||
         made_by<Transpose>(x) != nullptr)
    x = x.input(0);
  const auto* constant = made_by<Constant>(x);
  return constant != nullptr && constant->value == Tensor(x.type());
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
  if (const Flow* flow = flow_of(value)) {
    if (part.first + part.count > flow->ahead + part.steps)
      refuse_stream(flow->late != nullptr ? *flow->late : graph_.var(value).node(), reads_later_steps);
    return read(*flow, part, {1, 1, part.count}, std::nullopt);
  }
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
    Var all = as_rows(flow.block, flow.place);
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

Var Block::with_valid_padding(const Var& block, AxisPlace place) const {
  if (!count_.has_value() || block.dtype() != DType::i64) return block;
  const Index steps = place.length(block.type());
  return from_rows(gather(as_rows(block, place), 1, minimum(arange(graph_, steps), real(steps) - 1)), block.type(),
                   place);
}

Var Block::last_real(const Var& x, int axis, Part part, const Var& before) const {
  if (!count_.has_value() || part.steps == 0) return slice(x, axis, {-1});
  return where(count_ > 0, gather(x, axis, reshape(real(part.steps) - 1, {1})), before);
}

}  // namespace cotan::detail_
