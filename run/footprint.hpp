// Estimates of the memory that graphs and plans take, for whoever keeps many programs. What an op or a kernel holds is
// hidden, so each counts as an average one does. tests/allocation_test.cpp compares the sum with the heap.
#pragma once

#include <cotan/compiler/plan.hpp>
#include <unordered_set>

namespace cotan::detail_ {

class Footprint {
 public:
  /// With its constants and the bodies of its loops. What several graphs share counts once.
  void add(const Graph& graph);
  /// With its graph and its binding, and without the memory that its buffers are in.
  void add(const Plan& plan);

  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
  std::unordered_set<const Op*> counted_;
};

}  // namespace cotan::detail_
