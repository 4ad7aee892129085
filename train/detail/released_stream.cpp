#include <cotan/engine/detail/follow.hpp>
#include <cotan/train/detail/released_stream.hpp>

namespace cotan::detail_ {
namespace {

using Note = StreamSlots::Note;

/// From the steps before `now`, in order.
Tensor as_ring(const Tensor& tail, const Type& ring, Index now, bool channels_first) {
  const Index capacity = ring.shape[1];
  const Index width = ring.shape[2];
  return generate(ring, [&](Index i) {
    const Index row = i / width % capacity - now;
    const Index step = row - floor_divide(row, capacity) * capacity;
    const Index sample = i / width / capacity * width * capacity;
    return tail.at(sample + (channels_first ? i % width * capacity + step : step * width + i % width));
  });
}

}  // namespace

void migrate_released_state(StreamSlots& slots) {
  if (slots.released.empty() || slots.all.empty()) return;
  std::vector<Tensor> left = std::exchange(slots.released, {});
  const auto counter = std::ranges::find(left, Type{DType::i64, {}}, &Tensor::type);
  const Index steps = counter != left.end() ? counter->to_vector<Index>()[0] : Index{1} << 40;  // or long enough ago
  Index units = 0;
  for (const auto& [number, slot] : slots.all) {
    const Note note = slots.notes[slot.identity()];
    if (note.kind == Note::clock) {
      units = steps / note.steps;
      slot.set(Tensor({}, {units}));
    }
    if (note.kind == Note::clock || note.kind == Note::other) continue;
    const Type own = slot.value().type();
    Type stored = own;
    if (note.channels_first) std::swap(stored.shape[1], stored.shape[2]);
    const auto found = std::ranges::find(left, stored, &Tensor::type);
    if (found == left.end()) continue;
    const Tensor value = *found;
    slot.set(note.kind == Note::history ? as_ring(value, own, units * note.steps, note.channels_first) : value);
    left.erase(found);
    for (Index reader = 1; reader < note.readers; ++reader) {  // each had a copy
      if (const auto copy = std::ranges::find(left, value); copy != left.end()) left.erase(copy);
    }
  }
}

}  // namespace cotan::detail_
