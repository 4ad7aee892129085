// Values that have the steps and yet do not depend on the stream: positions, masks, draws, tables, and what is repeated
// for each step. They are made for just the part that is read.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/layers/stream/block.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/nodes/sequence.hpp>

namespace cotan::detail_ {
namespace {

/// By how much each element of a constant exceeds that of the step before, if that is the same for all.
std::optional<double> slope_of(const Tensor& value, AxisPlace place) {
  const Index steps = place.length(value.type());
  const Index width = value.size() / place.repeats(value.type()) / steps;
  const double slope = steps == 1 || value.at(width) == value.at(0) ? 0 : value.at(width) - value.at(0);
  for (Index i = 0; i < value.size(); ++i) {
    const Index step = i / width % steps;
    if (value.at(i) != value.at(i - step * width) + slope * static_cast<double>(step)) return std::nullopt;
  }
  return slope;
}

/// How the steps come to a value, if they come from its operands.
std::optional<Passage> passage_to(const Var& value, AxisPlace place) {
  const Node& node = value.node();
  std::optional<Passage> passage =
      passage_through(value.graph(), node, node.inputs.size() + value.id() - node.first_output, place);
  if (passage && op_cast<InsertSlices>(node.op) != nullptr && passage->kind == AxisRule::slides) {
    const Vars pieces = value.graph().inputs_of(node);
    const Id longest = std::ranges::max(pieces, {}, [](const Var& piece) { return piece.size(); }).id();
    for (std::size_t i = 0; i < pieces.size(); ++i)
      passage->inputs[i] = pieces[i].id() == longest ? place : AxisPlace();
  }
  return passage;
}

/// Whether its positions are stored ones, and not made for each step.
bool is_table(Var value, AxisPlace place) {
  while (const std::optional<Passage> passage = passage_to(value, place)) {
    const auto source = std::ranges::find_if(passage->inputs, &AxisPlace::has_axis);
    if (passage->kind != AxisRule::keeps || source == passage->inputs.end()) return false;
    place = *source;
    value = value.input(source - passage->inputs.begin());
  }
  return true;
}

/// Whether a window makes it of values that are made for each step.
bool is_windowed(const Var& value, const std::optional<Passage>& passage) {
  return passage && passage->kind == AxisRule::slides &&
         (made_by<Slice>(value) == nullptr || !is_table(value.input(0), passage->inputs[0]));
}

}  // namespace

// A window needs a history of its input, so all that leads to one is followed as the stream itself is.
void Block::make_flow(Id value, AxisPlace place, Index steps) {
  if (flows_.contains(value)) return;
  const Var whole = graph_.var(value);
  const Node& node = whole.node();
  const Graph::Scope scope(graph_, node.origin);
  const std::optional<Passage> passage = passage_to(whole, place);
  if (is_windowed(whole, passage) ||
      (passage && passage->kind == AxisRule::keeps && std::ranges::any_of(passage->inputs, &AxisPlace::has_axis))) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const AxisRule::Window& window = passage->windows[i];
      if (!passage->inputs[i].has_axis()) continue;
      if (steps * window.stride % window.scale != 0)
        refuse_stream(node, "its operand has no whole count of steps in a block");
      make_flow(node.inputs[i], passage->inputs[i], steps * window.stride / window.scale);
    }
    return pass(node, *passage);
  }
  const Index ahead = excess(value, place, steps);
  add_flow(value, {read(value, place, {ahead, steps, steps}),
                   place,
                   ahead,
                   ahead > 0 ? read(value, place, {0, ahead, 0}) : Var(),
                   {},
                   ahead < 0 ? &node : nullptr});
}

Var Block::generate_part(Id value, AxisPlace place, Part part) {
  const Var whole = graph_.var(value);
  const Node& node = whole.node();
  const Graph::Scope scope(graph_, node.origin);
  const Type type = with_steps(whole.type(), place, part.count);
  const auto* constant = made_by<Constant>(whole);
  if (const std::optional<double> slope = constant != nullptr ? slope_of(constant->value, place) : std::nullopt) {
    const Shape rows = as_rows(whole, place).shape();
    Var values = graph_.constant(generate({type.dtype, {rows[0], 1, rows[2]}}, [&](Index i) {
      return constant->value.at(i / rows[2] * rows[1] * rows[2] + i % rows[2]);
    }));
    if (slope != 0) {
      counts_padding_ = has_state = true;
      if (part.steps > 0) note_on(clock_now_).steps = part.steps / units_;
      const DType exact = is_floating(type.dtype) ? DType::f64 : DType::i64;
      values = cast(cast(values, exact) + *slope * along_axis(cast(positions(part, /*valid=*/true), exact), 1, 3),
                    type.dtype);
    }
    return reshape(broadcast_to(values, {rows[0], part.count, rows[2]}), type.shape);
  }
  if (made_by<SequenceMask>(whole) != nullptr && place == AxisPlace{1}) return mask_of(whole, part);
  if (made_by<Draw<Keep>>(whole) != nullptr || made_by<Draw<Uniform>>(whole) != nullptr ||
      made_by<Draw<Normal>>(whole) != nullptr)
    return add_resized(graph_, node.op, {fixed(node.inputs[0])}, {type})[0];

  const Id output = value - node.first_output;
  const std::optional<Passage> passage = passage_to(whole, place);
  if (part.steps > 0 && is_windowed(whole, passage)) {
    make_flow(value, place, part.steps);
    return read(value, place, part);
  }
  if (passage && (passage->kind == AxisRule::keeps ||
                  (passage->kind == AxisRule::carries && passage->windows[0] == AxisRule::Window::so_far(false))))
    return on_part(node, *passage, part)[output];
  // What is left is a table with a row for each step. If it was made for the trial's length, two trials will differ.
  if (rebuilt_.contains(value)) refuse_stream(node, "it spreads one step of the stream over others");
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

}  // namespace cotan::detail_
