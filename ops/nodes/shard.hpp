// Exchanges between the processes that share a batch, built on the one sum that a Shard offers.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan::detail_ {

/// Every process's x, along a new first axis.
Var gather_shards(const Shard& shard, const Var& x);

/// The sum of each value over the processes. Small ones share an exchange, since each has its latency.
Vars sum_in_buckets(const Shard& shard, const Vars& values);

}  // namespace cotan::detail_
