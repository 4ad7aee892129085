// Splitting a kernel's work between threads. The split depends on the sizes and the thread count alone, never on
// timing, so results repeat bit for bit.
#pragma once

#include <cotan/engine/detail/denormals.hpp>
#include <cotan/engine/kernel.hpp>

namespace cotan::cpu {

/// Below this many elements, or multiply-adds, a second thread costs more than it saves.
inline constexpr Index elements_per_thread = Index{1} << 14;
inline constexpr Index products_per_thread = Index{1} << 18;

/// The items 0 to `count`, cut into consecutive parts.
class Split {
 public:
  /// `worth` is how many threads the work could keep busy.
  Split(Index count, Index worth, const Device& device)
      : count_(count),
        parts_(std::max<Index>(1, std::min({count, worth, Index{device.threads}}))),
        team_(device.threads),
        flush_(device.flush_denormals) {}

  Index parts() const { return parts_; }

  /// The first item of a part. That of number `parts()` is the end.
  Index start(Index part) const { return count_ / parts_ * part + std::min(part, count_ % parts_); }

  /// Calls `work(first, last, part)` for each part. It must not throw.
  template <class Work>
  void run(const Work& work) const {
    if (parts_ == 1) return work(Index{0}, count_, Index{0});
    const detail::DenormalScope exact(false);  // a thread that starts now keeps this mode for good
    // The team always has the same size, because OpenMP allocates and restarts threads when it changes.
#ifdef _OPENMP
#pragma omp parallel for schedule(static, 1) num_threads(team_)
#endif
    for (Index part = 0; part < parts_; ++part) {
      const detail::DenormalScope scope(flush_);
      work(start(part), start(part + 1), part);
    }
  }

 private:
  Index count_;
  Index parts_;
  [[maybe_unused]] int team_;
  bool flush_;
};

}  // namespace cotan::cpu
