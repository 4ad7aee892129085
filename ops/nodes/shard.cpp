#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/shard.hpp>

namespace cotan::detail_ {

Var gather_shards(const Shard& shard, const Var& x) {
  Dims before = Dims::filled(x.rank() + 1, 0);
  Dims after = before;
  before[0] = shard.rank;
  after[0] = shard.ranks - 1 - shard.rank;
  return shard.sum(pad(stack({x}, 0), before, after));
}

Vars sum_in_buckets(const Shard& shard, const Vars& values) {
  constexpr Index bucket_bytes = 1 << 20;
  Vars sums(values.size());
  for (const DType dtype : {DType::f32, DType::f64}) {
    std::vector<std::size_t> members;
    Index bytes = 0;
    const auto send = [&] {
      Vars flat;
      std::vector<Index> sizes;
      for (const std::size_t i : members) flat.push_back(reshape(values[i], {sizes.emplace_back(values[i].size())}));
      const Vars pieces = split(shard.sum(concatenate(flat, 0)), 0, sizes);
      for (std::size_t k = 0; k < members.size(); ++k)
        sums[members[k]] = reshape(pieces[k], values[members[k]].shape());
      members.clear();
      bytes = 0;
    };
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i].dtype() != dtype) continue;
      if (values[i].type().bytes() >= bucket_bytes) {  // alone, it needs no copying
        sums[i] = shard.sum(values[i]);
        continue;
      }
      members.push_back(i);
      bytes += values[i].type().bytes();
      if (bytes >= bucket_bytes) send();
    }
    if (!members.empty()) send();
  }
  return sums;
}

}  // namespace cotan::detail_
