// How threads share parameters. A run sees the values of one moment: whoever writes first waits for the runs that are
// reading, and a run that starts meanwhile waits for the write. Unlike with a lock, a reader writes only a flag of its
// own, so threads that share a model do not slow each other. A wait of ten seconds is an error, so nothing deadlocks.
//
// A reader raises its flag and then looks for marks. A writer sets its marks and then looks for flags. All of that is
// sequentially consistent, so at least one of them sees the other.
//
// A program whose flag is the only one at all that it writes needs neither marks nor an atomic exchange for each
// parameter. It says so and then looks for others, and a claim or a new program does the reverse.
#pragma once

#include <atomic>
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/engine/parameter.hpp>
#include <mutex>

namespace cotan {
namespace detail_ {

class Presence;
class Claim;

/// Who is using one parameter.
struct Usage {
  /// The parts of `word`: a writer's mark, whether `edit` has handed out the elements, and the count of writes.
  static constexpr std::uint64_t marked = 1, lent = 2, one_write = 4;

  /// A place in a list that only grows, for the programs that have one flag. It is free while it has no flag.
  struct Seat {
    std::atomic<const std::atomic<int>*> flag;
    Seat* next;
    int programs = 0;  // which take turns, also to come and go
  };

  Usage() = default;
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage();

  static Usage& of(const Parameter& parameter);

  std::atomic<std::uint64_t> word = 0;  // only the owner changes it
  std::atomic<const Claim*> owner = nullptr;
  std::atomic<int> queued = 0;  // claims
  std::atomic<Seat*> seats = nullptr;
  std::atomic<int> seated = 0;
  std::atomic<bool> in_sole_use = false;  // which stands for an owner and its mark
};

}  // namespace detail_

struct Parameter::Data {
  detail_::Usage usage;
  Role role = Role::weight;
  std::optional<Tensor> value;
  Switch frozen;
  std::shared_ptr<const detail_::Absence> absence{};

  std::shared_ptr<std::byte> on_gpu;
  std::optional<cuda::Staging> staging;  // for a setting, which may change at every step
  std::uint64_t gpu_stamp = 0;
  std::atomic<bool> gpu_is_ahead = false;
  std::mutex copying;  // between the two memories, which even readers do
};

namespace detail_ {

inline Usage& Usage::of(const Parameter& parameter) { return parameter.data_->usage; }

std::uint64_t hash_of_bytes(const Tensor& tensor);

/// Changes whenever the value does. A write through a view from `edit` can come at any time and leaves no other trace,
/// so for such a parameter this reads all the elements.
std::uint64_t stamp_of(const Parameter& parameter);

/// Keeps all other writers from some parameters while it lasts. The list must outlast it.
class Claim {
 public:
  /// `own` is the running program that will write them, if one will.
  explicit Claim(std::span<const Parameter> parameters, Presence* own = nullptr) : parameters_(parameters), own_(own) {
    if (!parameters.empty()) take();
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    if (!parameters_.empty()) release();
  }

  /// Keeps the readers away too. It comes before a write, and `count_write` comes after.
  void exclude_readers();
  void count_write() { added_ = Usage::one_write; }

 private:
  void take();
  bool try_take_alone();
  bool try_take(bool is_queued);
  void release();
  void set_marks(std::uint64_t mark) const;
  bool has_readers() const;

  std::span<const Parameter> parameters_;
  Presence* own_;
  std::uint64_t added_ = 0;
  bool excludes_ = false;
  bool alone_ = false;
};

/// One write to some parameters, of which a program sees all or nothing. It allocates nothing.
class Writing {
 public:
  explicit Writing(std::span<const Parameter> parameters);
  explicit Writing(const Parameter& parameter) : Writing({&parameter, 1}) {}

  /// These are for one of those parameters. Unlike that of `edit`, the view is good only while the Writing lasts.
  void set(const Parameter& parameter, const Tensor& value) const;
  template <class T>
  View<T> view(const Parameter& parameter) const {
    return const_cast<Tensor&>(parameter.value()).view<T>();
  }

 private:
  Claim claim_;
};

/// For a parameter that is one f64.
inline void set_number(const Parameter& parameter, double value) {
  Writing(parameter).view<double>(parameter)[0] = value;
}

/// A program's seats at its parameters, and its flag. That also refuses a second thread in the program.
class Presence {
 public:
  using Flag = std::atomic<int>;

  /// The first `written` of the parameters are those that it writes. The list must outlast it, and so must `shared`:
  /// the one flag of several programs whose owner takes the turns for them.
  Presence(std::span<const Parameter> parameters, Index written, Flag* shared = nullptr);
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;
  ~Presence();

  /// What the program is used for. A positive state counts the threads that are copying a result.
  enum State : int { reading = -2, busy = -1, idle = 0, copying = 1 };

  /// Lasts for one call of the program. If it is for `reading` the parameters, `await_writers` comes first.
  class Turn {
   public:
    Turn(Presence& presence, State use) : Turn(presence.state_, use, two_threads) {}
    Turn(Flag& flag, State use, const char* refusal) : state_(flag), use_(use) {
      for (int seen = idle; !state_.compare_exchange_strong(seen, seen + use);) {
        if (seen < idle || use != copying) refuse(refusal);
      }
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { use_ == copying ? void(--state_) : state_.store(idle, std::memory_order_release); }

    /// From `busy` to `reading`, or back.
    void change_to(State use) const { state_ = use; }

   private:
    Flag& state_;
    State use_;
  };

  /// For a call that only hands out an address.
  void require_at_rest() const {
    if (state_ < idle) refuse(two_threads);
  }

  bool shares_flag() const { return &state_ != &own_flag_; }

  struct Summary {
    std::uint64_t writes = 0;  ///< of all the parameters together
    std::uint64_t flags = 0;   ///< the bits of their words

    bool any_lent() const { return (flags & Usage::lent) != 0; }
  };

  static Summary summary_of(std::span<const Parameter> parameters) {
    Summary summary;
    for (const Parameter& parameter : parameters) {
      const std::uint64_t word = Usage::of(parameter).word;
      summary.writes += word / Usage::one_write;
      summary.flags |= word;
    }
    return summary;
  }

  /// Afterwards nobody else writes the parameters until the turn ends.
  Summary await_writers() {
    if (!is_known_) await_sole_users();
    const Summary summary = summary_of(parameters_);
    return (summary.flags & Usage::marked) == 0 ? summary : give_way();
  }

  std::span<const Parameter> written() const { return parameters_.first(written_); }
  std::span<const Parameter> only_read() const { return parameters_.subspan(written_); }

 private:
  friend class Claim;
  static constexpr const char* two_threads =
      "two threads are using one Program: compile one for each, which may share the model";

  [[noreturn]] static void refuse(const char* message);
  void await_sole_users();
  Summary give_way();

  std::span<const Parameter> parameters_;
  Index written_;
  std::vector<Usage::Seat*> seats_;
  Flag own_flag_ = idle;
  Flag& state_;
  bool is_known_ = false;  // to all runs that are under way
};

}  // namespace detail_
}  // namespace cotan
