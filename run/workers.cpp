#include <array>
#include <atomic>
#include <chrono>
#include <cotan/engine/detail/cores.hpp>
#include <cotan/engine/detail/system.hpp>
#include <cotan/engine/memory.hpp>
#include <cotan/run/denormals.hpp>
#include <cotan/run/workers.hpp>
#include <thread>
#include <utility>

namespace cotan::detail_ {
namespace {

using namespace std::chrono_literals;

/// Lives on its caller's stack.
struct Job {
  int parts;
  void (*run)(const void* context, int part);
  const void* context;
  FloatMode mode = float_mode();
  std::atomic<bool> failed = false;
  std::exception_ptr failure{};
  std::array<std::atomic<bool>, most_threads> claimed{};

  /// Each thread starts at a part of its own. It then has the same data in job after job, and finds it in its cache.
  void work_from(int first) {
    for (int i = 0; i < parts; ++i) {
      const int part = (first + i) % parts;
      if (claimed[part] || claimed[part].exchange(true)) continue;
      try {
        run(context, part);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  }
};

/// Waiting for a condition on atomics, and telling those who wait. Neither takes a lock.
class Bell {
 public:
  /// While it spins it yields, so that it never keeps a core from a thread that has work.
  template <class Condition>
  void await(std::chrono::microseconds spin, const Condition& ready) {
    if (ready()) return;
    for (const auto end = std::chrono::steady_clock::now() + spin; std::chrono::steady_clock::now() < end;) {
      for (int look = 0; look < 1000; ++look) {
        if (ready()) return;
      }
      std::this_thread::yield();
    }
    ++sleepers_;
    for (int seen = rings_; !ready(); seen = rings_) system::wait(rings_, seen);
    --sleepers_;
  }

  void ring() {
    if (sleepers_ == 0) return;
    ++rings_;
    system::notify_all(rings_);
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> rings_ = 0;
};

class alignas(cache_line) Worker {
 public:
  std::atomic<Worker*> next = nullptr;

  /// Whether the worker was free.
  bool offer(Job& job) {
    if (!change(free, address_of(job))) return false;
    offered_.ring();
    return true;
  }

  /// Takes the offer back if it is still open. Afterwards the worker does not touch the job.
  void withdraw(Job& job) {
    if (!change(address_of(job), free)) finished_.await(200us, [&] { return state_ != address_of(job) + accepted; });
  }

  /// If the system has no thread to give, every offer is simply withdrawn.
  void start(int number) {
    try {
      thread_ = system::start_thread([this, number] { serve(number); });
      allow_all_cores(thread_);
    } catch (const std::exception&) {
    }
  }

  void stop() {
    stopping_ = true;
    offered_.ring();
    if (thread_.joinable()) thread_.join();
  }

 private:
  // The state is `free`, the address of a job on offer, or that plus `accepted`.
  static constexpr std::uintptr_t free = 0;
  static constexpr std::uintptr_t accepted = 1;

  static std::uintptr_t address_of(Job& job) { return reinterpret_cast<std::uintptr_t>(&job); }

  bool change(std::uintptr_t from, std::uintptr_t to) { return state_.compare_exchange_strong(from, to); }

  void serve(int number) {
    while (!stopping_) {
      offered_.await(1000us, [&] { return state_ != free || stopping_; });
      const std::uintptr_t offer = state_;
      if (offer == free || !change(offer, offer + accepted)) continue;
      Job& job = *reinterpret_cast<Job*>(offer);  // NOLINT(performance-no-int-to-ptr)
      set_float_mode(job.mode);
      job.work_from(number);
      state_ = free;
      finished_.ring();
    }
  }

  std::atomic<std::uintptr_t> state_ = free;
  std::atomic<bool> stopping_ = false;
  Bell offered_, finished_;
  std::thread thread_;
};

/// Lists that only grow. Their entries are never freed, since a program may still compute while it exits. The second is
/// for callers of a low priority, whose workers may be stuck with it, and would hold up all other callers.
std::array<std::atomic<Worker*>, 2> first_workers{};

/// A forked child has none of the threads, so it starts new lists. And no thread may outlast a plug-in's code.
struct WorkersLifetime {
  WorkersLifetime() {
    system::in_forked_children([] {
      for (std::atomic<Worker*>& first : first_workers) first = nullptr;
    });
  }
  ~WorkersLifetime() {
    for (Worker* worker : first_workers) {
      for (; worker != nullptr; worker = worker->next) worker->stop();
    }
  }
} const workers_lifetime;

Worker& worker_at(std::atomic<Worker*>& link, int number) {
  if (Worker* found = link) return *found;
  auto hired = std::make_unique<Worker>();
  if (Worker* none = nullptr; link.compare_exchange_strong(none, hired.get())) hired.release()->start(number);
  return *link;
}

/// Callers at the same time each get workers of their own, for as long as there are cores.
int most_workers(int parts) {
  static const int cores = usable_cores();
  return std::max(parts, cores) - 1;
}

thread_local WorkersScope* innermost_scope = nullptr;

}  // namespace

WorkersScope::WorkersScope(bool alone) : alone_(alone), outer_(std::exchange(innermost_scope, this)) {}
WorkersScope::~WorkersScope() { innermost_scope = outer_; }

void run_parts(int parts, void (*run)(const void* context, int part), const void* context) {
  if (WorkersScope* scope = innermost_scope) {
    scope->had_parts_ = true;
    for (int part = 0; part < parts && scope->alone_; ++part) run(context, part);
    if (scope->alone_) return;
  }
  thread_local const bool low_priority = system::hands_on_low_priority();
  std::atomic<Worker*>& first_worker = first_workers[low_priority ? 1 : 0];
  Job job{parts, run, context};
  int asked = 0;
  int helpers = 0;
  for (std::atomic<Worker*>* link = &first_worker; helpers < parts - 1 && asked < most_workers(parts);) {
    Worker& worker = worker_at(*link, ++asked);
    if (worker.offer(job)) ++helpers;
    link = &worker.next;
  }
  job.work_from(0);
  for (Worker* worker = first_worker; asked > 0; worker = worker->next, --asked) worker->withdraw(job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace cotan::detail_
