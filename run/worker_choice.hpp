// Whether a program's runs gain from the workers. What it costs to hand another core a cache line differs fivefold
// between processors, and on a virtual one from second to second. So a program times its runs, and its caller does all
// parts alone for as long as that is faster. The parts stay the same, and so does every bit of the results.
#pragma once

#include <chrono>
#include <cotan/run/workers.hpp>
#include <utility>

namespace cotan::detail_ {

/// Which of the two ways to run. It compares the fastest runs of two *turns*, which leaves out noise and cold caches.
class WorkerChoice {
 public:
  using Duration = std::chrono::steady_clock::duration;

  explicit WorkerChoice(int threads) : may_share_(threads > 1), threads_(threads) {}

  /// Calls `stage()`, which is the start of a run or else goes on with one.
  template <class Stage>
  void run(bool is_start, const Stage& stage) {
    if (!may_share_) return stage();
    if (is_start && run_ > Duration()) {
      may_share_ = has_parts_;  // or else the next runs need no clock
      count(std::exchange(run_, {}));
    }
    const auto start = std::chrono::steady_clock::now();
    const WorkersScope scope(is_alone_);
    stage();
    has_parts_ = has_parts_ || scope.had_parts();
    run_ += std::chrono::steady_clock::now() - start;
  }

  /// Takes the time of a whole run, and decides about the next.
  void count(Duration run);
  bool is_alone() const { return is_alone_; }

 private:
  struct Turn {
    int runs = 0;
    Duration total{};
    Duration fastest = Duration::max();
  };

  bool may_share_;
  int threads_;
  bool has_parts_ = false;
  bool is_alone_ = false;
  Duration run_{};
  Turn turn_;
  /// The other way's last turn, and how much longer that is believed.
  Turn other_;
  Duration patience_{};
};

}  // namespace cotan::detail_
