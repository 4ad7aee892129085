// The steps of a small recurrent network are each too short to share out between threads. But they do not mix the
// samples, so a thread can take some rows of the batch through many steps without waiting for any other. Such a stretch
// of steps is a region.
#pragma once

#include <cotan/compiler/plan.hpp>
#include <unordered_map>

namespace cotan::detail {

/// It sees the steps of one stage in order.
class RegionFinder {
 public:
  /// `reads` and `writes` are the buffers of the kernel's inputs and outputs.
  void add(Index step, const Preparation& node, std::span<const Id> reads, std::span<const Id> writes);
  /// Ends the open region, as a step that is not row-wise does.
  void close();

  std::vector<Plan::Region> regions;

 private:
  bool fits(const Preparation& node, std::span<const Id> reads, std::span<const Id> writes) const;

  Plan::Region open_{};
  Index steps_ = 0;
  Index work_ = 0;
  Index bytes_ = 0;
  std::unordered_map<Id, bool> written_;  // each buffer of the open region, and whether its writers split it
};

}  // namespace cotan::detail
