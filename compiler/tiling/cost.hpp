// How many tiles a chain is worth.
#pragma once

#include <cotan/compiler/tiling/chain.hpp>

namespace cotan::detail_ {

/// Roughly how many additions a node costs.
Index work_of(const Graph& graph, const Node& node);

/// What some links read, write and compute.
class ChainCost {
 public:
  /// The same with one more link.
  ChainCost with(const Graph& graph, const Link& link) const;

  /// The bytes of the largest operand that is cut.
  Index largest() const { return std::max(largest_of_kernels_, largest_of_others_); }
  /// Whether the kernels' weights, and their sums, are larger than their data.
  bool is_mostly_weights() const { return shared_ + summed_ > cut_; }

  /// Whether it has scans, and they are a small part of it. Tiles for the rest would be too small for them.
  bool dwarfs_its_scans() const { return work_of_scans_ > 0 && work_ > 5 * work_of_scans_; }

  /// How many tiles can each repeat this share of the axis at both ends, and still gain.
  Index most_overlapping(double share, const TileLimits& limits) const;

  /// How many tiles are best. It is 1 if none pays.
  Index tiles(const Chain& chain, Index threads, const TileLimits& limits) const;

 private:
  Index tiles_for_cache(Index most, Index rows, Index threads, const TileLimits& limits) const;
  Index tiles_for_threads(Index most, Index threads, const TileLimits& limits) const;

  Index kernels_ = 0, others_ = 0;  // with each step of a scan
  Index work_ = 0, work_of_scans_ = 0, longest_step_ = 0;
  // In bytes: the kernels' operands of which a tile needs a part, those of which it needs all, and the results to which
  // it adds.
  Index cut_ = 0, shared_ = 0, summed_ = 0;
  Index largest_of_kernels_ = 0, largest_of_others_ = 0, largest_broadcast_ = 0;
};

}  // namespace cotan::detail_
