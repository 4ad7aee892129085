#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/stream_slots.hpp>

namespace cotan {

StreamState::StreamState(Index longest, std::optional<Index> axis)
    : slots_(std::make_shared<detail::StreamSlots>(detail::StreamSlots{longest, axis})) {
  require(longest > 0, "the longest stream must have at least one step, not ", longest);
}

Index StreamState::longest() const { return slots_->longest; }

void StreamState::reset() const {
  for (const auto& entry : slots_->all) {
    const Parameter& slot = entry.second;
    on_dtype(slot.value().dtype(), [&]<class T>(T) { std::ranges::fill(detail::Writing(slot).view<T>(slot), T{}); });
  }
  slots_->samples = -1;
}

detail::StreamSlots& detail::slots_of(const StreamState& stream) { return *stream.slots_; }

void detail::StreamSlots::require_samples(Index count) {
  if (samples >= 0 && samples != count)
    fail("the stream has ", samples, " samples, and cannot go on with ", count, " unless it is reset");
  samples = count;
}

Parameter detail::StreamSlots::slot(Index number, const Type& type) {
  for (auto [next, end] = all.equal_range(number); next != end; ++next) {
    if (next->second.value().type() == type) return next->second;
  }
  return all.emplace(number, Parameter(Tensor(type), Role::setting).named("stream"))->second;
}

}  // namespace cotan
