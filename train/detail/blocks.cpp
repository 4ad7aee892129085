#include <bit>
#include <cotan/train/detail/blocks.hpp>

namespace cotan::detail_ {
namespace {

/// A power of two, or one and a half times one.
Index rung_for(Index units) {
  const auto power = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(units)));
  return 4 * units <= 3 * power ? 3 * power / 4 : power;
}

/// In bytes, how a tensor's steps lie in memory.
struct Runs {
  Runs(const Type& type, AxisPlace place)
      : count(place.repeats(type)), bytes(type.bytes() / count), step(bytes / place.length(type)) {}

  Index count, bytes, step;
};

}  // namespace

Vars Blocks::build(const Layer& model, Vars inputs) {
  const auto call = [&](const Vars& given) { return model.call(given); };
  if (ladder_ == nullptr) return next_block(call, inputs, found_.emplace(stream_layout(call, inputs)));
  Var count;
  if (inputs.size() > ladder_->unit.size()) {
    count = inputs.back();
    inputs.pop_back();
  }
  return next_block(call, inputs, ladder_->layout, count);
}

bool Blocks::find_ladder(Inputs inputs) {
  const auto found = std::ranges::find_if(ladders_, [&](const Ladder& ladder) {
    const std::size_t first = ladder.layout.first();
    if (inputs.size() != ladder.unit.size() || inputs[first].type.rank() != ladder.unit[first].rank()) return false;
    const StreamLayout::Steps& steps = ladder.layout.inputs[first];
    units_ = inputs[first].type.shape[steps.place.axis] / steps.unit;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].type != ladder.layout.inputs[i].resized(ladder.unit[i], units_)) return false;
    }
    return units_ >= 0;
  });
  ladder_ = found != ladders_.end() ? &*found : nullptr;
  return ladder_ != nullptr;
}

// The rungs of 0 and 1 are never padded, and need no count.
void Blocks::choose_rung(Index units) {
  types_.clear();
  for (const StreamLayout::Steps& steps : ladder_->layout.inputs)
    types_.push_back(steps.resized(ladder_->unit[types_.size()], units));
  if (units > 1) types_.push_back({DType::i64, {}});
}

Programs::Entry* Blocks::find_padded(Programs& programs, Inputs inputs) {
  if (!find_ladder(inputs) || units_ < 2 || units_ > ladder_->top) return nullptr;
  choose_rung(std::min(rung_for(units_), ladder_->top));
  return programs.find_kept(types_, std::identity());
}

Programs::Entry& Blocks::prepare(Programs& programs, Inputs inputs, Line line, const Presence::Turn& turn) {
  const bool is_known = find_ladder(inputs);
  const auto compile_rung = [&](Index units) -> Programs::Entry& {
    choose_rung(units);
    Programs::Entry& entry = programs.find(types_, line, std::identity());
    for (const Types* list : {&entry.input_types, &entry.output_types}) {
      for (const Type& type : *list) padded_.resize(std::max<std::size_t>(padded_.size(), type.bytes()));
    }
    turn.change_to(Presence::reading);
    warm_up(entry.program);
    turn.change_to(Presence::busy);
    return entry;
  };
  if (!is_known) {  // a host often stays with its first size, which so has a program of its own
    Programs::Entry& exact = programs.find(inputs, line, &Predictor::Input::type);
    if (!found_ || !found_->takes_count) return exact;
    Ladder& added = ladders_.emplace_back(Ladder{*std::exchange(found_, {}), exact.input_types, -1});
    for (std::size_t i = 0; i < inputs.size(); ++i) added.unit[i] = added.layout.inputs[i].resized(added.unit[i], 1);
    find_ladder(inputs);
  }
  if (units_ > ladder_->top) {
    const Index top = is_known ? rung_for(units_) : units_;
    for (Index units = top; units >= 0; --units) {  // the largest first, so that the arena is made once
      if (units == top || units == 0 || rung_for(units) == units) compile_rung(units);
    }
    ladder_->top = top;
  }
  if (!is_known) return programs.find(inputs, line, &Predictor::Input::type);
  return compile_rung(units_ == 0 ? 0 : std::min(rung_for(units_), ladder_->top));
}

// The padding is copies of the last real step, which is valid data whatever the model does with it.
void Blocks::set(Programs::Entry& entry, Inputs inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const AxisPlace place = ladder_->layout.inputs[i].place;
    const bool is_padded = inputs[i].type != entry.input_types[i] && inputs[i].size > 0;
    if (is_padded) {
      const Runs real(inputs[i].type, place);
      const Runs all(entry.input_types[i], place);
      for (Index run = 0; run < all.count; ++run) {
        std::byte* const start = padded_.data() + run * all.bytes;
        std::copy_n(static_cast<const std::byte*>(inputs[i].data) + run * real.bytes, real.bytes, start);
        for (Index done = real.bytes; done < all.bytes; done += all.step)
          std::copy_n(start + real.bytes - all.step, all.step, start + done);
      }
    }
    set_unchecked(entry.program, i, is_padded ? padded_.data() : inputs[i].data);
  }
  set_unchecked(entry.program, inputs.size(), &units_);
}

Type Blocks::output_type(const Programs::Entry& entry, std::size_t output) const {
  return ladder_->layout.outputs[output].resized(entry.output_types[output], units_);
}

void Blocks::get(const Programs::Entry& entry, std::size_t output, void* elements) {
  const Type type = output_type(entry, output);
  if (type == entry.output_types[output] || type.size() == 0) return get_unchecked(entry.program, output, elements);
  get_unchecked(entry.program, output, padded_.data());
  const AxisPlace place = ladder_->layout.outputs[output].place;
  const Runs real(type, place);
  const Runs all(entry.output_types[output], place);
  for (Index run = 0; run < all.count; ++run)
    std::copy_n(padded_.data() + run * all.bytes, real.bytes, static_cast<std::byte*>(elements) + run * real.bytes);
}

}  // namespace cotan::detail_
