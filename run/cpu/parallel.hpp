// Splitting a kernel's work between threads. The split depends on the sizes and the thread count alone, never on
// timing or on who runs which part, so results repeat bit for bit.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/run/workers.hpp>

namespace cotan::cpu {

/// Below this many elements, or multiply-adds, a second thread costs more than it saves.
inline constexpr Index elements_per_thread = Index{1} << 14;
inline constexpr Index products_per_thread = Index{1} << 18;

/// The items 0 to `count`, cut into consecutive parts.
class Split {
 public:
  Split() = default;
  /// `worth` is how many threads the work could keep busy.
  Split(Index count, Index worth, const Device& device)
      : count_(count), parts_(std::max<Index>(1, std::min({count, worth, Index{device.threads}}))) {}

  Index parts() const { return parts_; }

  /// The first item of a part. That of number `parts()` is the end.
  Index start(Index part) const { return count_ / parts_ * part + std::min(part, count_ % parts_); }

  /// Calls `work(first, last, part)` for each part, in any order and on any thread.
  template <class Work>
  void run(const Work& work) const {
    if (parts_ == 1) return work(Index{0}, count_, Index{0});
    detail_::run_parts(static_cast<int>(parts_), [&](Index part) { work(start(part), start(part + 1), part); });
  }

 private:
  Index count_ = 0;
  Index parts_ = 1;
};

}  // namespace cotan::cpu
