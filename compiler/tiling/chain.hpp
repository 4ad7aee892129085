// A chain is some nodes that an axis passes through, usually the batch's. So a *tile*, which is a part of that axis,
// can go through all of them on its own.
#pragma once

#include <cotan/compiler/target.hpp>
#include <cotan/engine/detail/follow.hpp>

namespace cotan::detail {

struct Link {
  const Node* node;
  Passage passage;
  /// Whether it has a kernel of its own. The others fuse with their neighbours.
  bool is_kernel;
};

struct Chain {
  std::vector<Link> links{};
  /// The axis falls into so many equal rows in every operand. A tile has some of them.
  Index rows = 0;
  /// Where windows slide along the axis, a tile also takes so many of its neighbours' rows at each end. What it
  /// computes for those is wrong, since it has not seen all that they depend on, and is dropped.
  Index overlap = 0;
  Index tiles = 1;
};

/// Roughly how many additions a node costs.
Index work_of(const Graph& graph, const Node& node);

/// What some links read, write and compute.
class ChainCost {
 public:
  ChainCost(const Graph& graph, std::span<const Link> links);

  /// The bytes of the largest operand that is cut.
  Index largest() const { return std::max(largest_of_kernels_, largest_of_others_); }
  /// Whether the kernels' weights, and their sums, are larger than their data.
  bool is_mostly_weights() const { return shared_ + summed_ > cut_; }

  /// How many tiles are best. It is 1 if none pays.
  Index tiles(const Chain& chain, Index threads, const TileLimits& limits) const;

 private:
  Index tiles_for_cache(Index most, Index rows, Index threads, const TileLimits& limits) const;
  Index tiles_for_threads(Index rows, Index threads, const TileLimits& limits) const;

  Index kernels_ = 0, others_ = 0;  // with each step of a scan
  Index work_ = 0;
  // In bytes: the kernels' operands of which a tile needs a part, those of which it needs all, and the results to which
  // it adds.
  Index cut_ = 0, shared_ = 0, summed_ = 0;
  Index largest_of_kernels_ = 0, largest_of_others_ = 0;
};

}  // namespace cotan::detail
