#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/stream_slots.hpp>

namespace cotan {

StreamState::StreamState(Index longest, std::optional<Index> axis)
    : slots_(std::make_shared<detail_::StreamSlots>(detail_::StreamSlots{longest, axis})) {
  require(longest > 0, "the longest stream must have at least one step, not ", longest);
}

Index StreamState::longest() const { return slots_->longest; }

void StreamState::reset() const {
  for (const auto& entry : slots_->all) {
    const Parameter& slot = entry.second;
    on_dtype(slot.value().dtype(), [&]<class T>(T) { std::ranges::fill(detail_::Writing(slot).view<T>(slot), T{}); });
  }
  slots_->form.reset();
  slots_->released.clear();
}

detail_::StreamSlots& detail_::slots_of(const StreamState& stream) { return *stream.slots_; }

void detail_::StreamSlots::start_with(const Form& block) {
  if (form) {
    const auto samples = [](const Form& one) {
      const int place = one.axis == 0 ? 1 : 0;
      return place < one.shape.size() ? one.shape[place] : 1;
    };
    require(samples(*form) == samples(block), "the stream has ", samples(*form), " samples, and cannot go on with ",
            samples(block), " unless it is reset");
    fail("the stream began with inputs that differ from these in more than the size of axis ", form->axis,
         ": reset it, or name the axis of the steps with the option stream_axis");
  }
  form = block;
}

Parameter detail_::StreamSlots::slot(Index number, const Type& type) {
  for (auto [next, end] = all.equal_range(number); next != end; ++next) {
    if (next->second.value().type() == type) return next->second;
  }
  return all.emplace(number, Parameter(Tensor(type), Role::setting).named("stream"))->second;
}

}  // namespace cotan
