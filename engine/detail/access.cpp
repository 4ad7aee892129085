#include <chrono>
#include <cotan/engine/detail/access.hpp>
#include <thread>

#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"  // it does not model fences, and no access to data relies on ours
#endif

namespace cotan::detail_ {
namespace {

constexpr std::chrono::microseconds nap(100);
constexpr std::chrono::seconds patience(10);

/// It polls, so that those whom it waits for have nobody to wake. Returns false if its patience runs out.
template <class Condition>
bool poll_until(const Condition& ready) {
  if (ready()) return true;
  for (const auto start = std::chrono::steady_clock::now(); !ready();) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience) return false;
    waited < nap ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
  }
  return true;
}

[[noreturn]] void give_up(std::span<const Parameter> parameters) {
  fail("waited ", patience.count(), " seconds for another program or thread to finish with parameter '",
       parameters[0].name(), parameters.size() > 1 ? "' or those beside it" : "'",
       ": make the calls one after the other, or give one of them a clone of the model");
}

bool any_marked(std::span<const Parameter> parameters) {
  return (Presence::summary_of(parameters).flags & Usage::marked) != 0;
}

Usage::Seat* take_seat(Usage& usage, const Presence::Flag* flag) {
  for (Usage::Seat* seat = usage.seats; seat != nullptr; seat = seat->next) {
    if (seat->flag == flag) return seat;
  }
  for (Usage::Seat* seat = usage.seats; seat != nullptr; seat = seat->next) {
    if (const Presence::Flag* none = nullptr; seat->flag.compare_exchange_strong(none, flag)) return seat;
  }
  auto* const added = new Usage::Seat{flag, usage.seats};
  while (!usage.seats.compare_exchange_weak(added->next, added)) continue;
  return added;
}

}  // namespace

Usage::~Usage() {
  for (const Seat* seat = seats; seat != nullptr;) delete std::exchange(seat, seat->next);
}

std::uint64_t hash_of_bytes(const Tensor& tensor) {
  return std::hash<std::string_view>()(
      std::string_view(reinterpret_cast<const char*>(tensor.data()), tensor.type().bytes()));
}

std::uint64_t stamp_of(const Parameter& parameter) {
  const std::uint64_t word = Usage::of(parameter).word;
  return word / Usage::one_write + ((word & Usage::lent) != 0 ? hash_of_bytes(parameter.value()) : 0);
}

bool Claim::try_take_alone() {
  for (const Parameter& parameter : parameters_) {
    if (Usage::of(parameter).seated != 1) return false;
  }
  for (const Parameter& parameter : parameters_)
    Usage::of(parameter).in_sole_use.store(true, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  alone_ = excludes_ = std::ranges::all_of(parameters_, [](const Parameter& parameter) {
    const Usage& usage = Usage::of(parameter);
    return usage.seated == 1 && usage.owner == nullptr && usage.queued == 0;
  });
  if (alone_) return true;
  for (const Parameter& parameter : parameters_) Usage::of(parameter).in_sole_use = false;
  return false;
}

// All or none, so that two claims never wait for each other.
bool Claim::try_take(bool is_queued) {
  for (const Parameter& parameter : parameters_) {
    Usage& usage = Usage::of(parameter);
    const Claim* owner = nullptr;
    const bool owns =
        (is_queued || usage.queued == 0) && (usage.owner.compare_exchange_strong(owner, this) || owner == this);
    if (owns && !usage.in_sole_use) continue;
    release();
    return false;
  }
  return true;
}

// The first nap lets those that were queued earlier go first. Otherwise a training loop would never let anyone in.
void Claim::take() {
  if ((own_ != nullptr && own_->is_known_ && try_take_alone()) || try_take(false)) return;
  if (own_ != nullptr) own_->state_ = Presence::busy;
  for (const Parameter& parameter : parameters_) ++Usage::of(parameter).queued;
  std::this_thread::sleep_for(nap);
  const bool taken = poll_until([&] { return try_take(true); });
  for (const Parameter& parameter : parameters_) --Usage::of(parameter).queued;
  if (!taken) give_up(parameters_);
  if (own_ != nullptr) own_->state_ = Presence::reading;
}

void Claim::release() {
  for (const Parameter& parameter : parameters_) {
    Usage& usage = Usage::of(parameter);
    if (!alone_ && usage.owner.load(std::memory_order_relaxed) != this) continue;
    if (excludes_) {
      const std::uint64_t word = usage.word.load(std::memory_order_relaxed);
      usage.word.store((word & ~Usage::marked) + added_, std::memory_order_release);
    }
    alone_ ? usage.in_sole_use.store(false, std::memory_order_release)
           : usage.owner.store(nullptr, std::memory_order_release);
  }
}

void Claim::set_marks(std::uint64_t mark) const {
  for (const Parameter& parameter : parameters_) {
    std::atomic<std::uint64_t>& word = Usage::of(parameter).word;
    word.store((word & ~Usage::marked) | mark, std::memory_order_release);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

bool Claim::has_readers() const {
  for (const Parameter& parameter : parameters_) {
    for (const Usage::Seat* seat = Usage::of(parameter).seats; seat != nullptr; seat = seat->next) {
      const Presence::Flag* flag = seat->flag;
      if (flag != nullptr && (own_ == nullptr || flag != &own_->state_) && *flag == Presence::reading) return true;
    }
  }
  return false;
}

// Two programs can each write what the other reads, as an actor and a critic do. One must then let the other go first.
void Claim::exclude_readers() {
  if (std::exchange(excludes_, true)) return;
  set_marks(Usage::marked);
  if (!has_readers()) return;
  const bool alone = poll_until([&] {
    if (own_ != nullptr && any_marked(own_->only_read())) {
      set_marks(0);
      own_->give_way();
      set_marks(Usage::marked);
    }
    return !has_readers();
  });
  if (!alone) give_up(parameters_);
}

Writing::Writing(std::span<const Parameter> parameters) : claim_(parameters) {
  claim_.exclude_readers();
  claim_.count_write();
}

Presence::Presence(std::span<const Parameter> parameters, Index written, Flag* shared)
    : parameters_(parameters), written_(written), state_(shared != nullptr ? *shared : own_flag_) {
  seats_.reserve(parameters.size());
  for (const Parameter& parameter : parameters) seats_.push_back(take_seat(Usage::of(parameter), &state_));
  for (std::size_t i = 0; i < seats_.size(); ++i) {
    if (seats_[i]->programs++ == 0) ++Usage::of(parameters[i]).seated;
  }
}

// A writer looks at the flag only while its mark is set, and may have found it in a seat just before.
Presence::~Presence() {
  for (std::size_t i = 0; i < seats_.size(); ++i) {
    if (--seats_[i]->programs > 0) continue;
    seats_[i]->flag = nullptr;
    --Usage::of(parameters_[i]).seated;
    const std::atomic<std::uint64_t>& word = Usage::of(parameters_[i]).word;
    poll_until([&, seen = word.load()] { return (seen & Usage::marked) == 0 || word != seen; });
  }
}

void Presence::refuse(const char* message) { fail(message); }

// A run that began while it had a parameter to itself knows nothing of this program.
void Presence::await_sole_users() {
  const auto is_taken = [](const Parameter& parameter) { return Usage::of(parameter).in_sole_use.load(); };
  state_ = busy;
  if (!poll_until([&] { return std::ranges::none_of(parameters_, is_taken); })) give_up(parameters_);
  state_ = reading;
  is_known_ = true;
}

Presence::Summary Presence::give_way() {
  Summary summary;
  const bool clear = poll_until([&] {
    state_ = busy;
    if (any_marked(parameters_)) return false;
    state_ = reading;
    summary = summary_of(parameters_);
    return (summary.flags & Usage::marked) == 0;
  });
  if (!clear) give_up(parameters_);
  return summary;
}

}  // namespace cotan::detail_
