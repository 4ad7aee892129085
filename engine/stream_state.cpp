#include <cotan/engine/stream_state.hpp>

namespace cotan {

struct StreamState::Data {
  Index longest;
  std::multimap<Index, Parameter> slots{};
  Index samples = -1;
};

StreamState::StreamState(Index longest) : data_(std::make_shared<Data>(Data{longest})) {
  require(longest > 0, "the longest stream must have at least one step, not ", longest);
}

Index StreamState::longest() const { return data_->longest; }
const std::multimap<Index, Parameter>& StreamState::slots() const { return data_->slots; }

void StreamState::reset() const {
  for (const auto& entry : data_->slots) {
    const Parameter& slot = entry.second;
    on_dtype(slot.value().dtype(), [&]<class T>(T) { std::ranges::fill(slot.edit<T>(), T{}); });
  }
  data_->samples = -1;
}

void StreamState::require_samples(Index samples) const {
  if (data_->samples >= 0 && data_->samples != samples)
    fail("the stream has ", data_->samples, " samples, and cannot go on with ", samples, " unless it is reset");
  data_->samples = samples;
}

Parameter StreamState::slot(Index number, const Type& type) const {
  for (auto [next, end] = data_->slots.equal_range(number); next != end; ++next) {
    if (next->second.value().type() == type) return next->second;
  }
  return data_->slots.emplace(number, Parameter(Tensor(type), Role::setting).named("stream"))->second;
}

}  // namespace cotan
