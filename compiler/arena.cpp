#include <cotan/compiler/arena.hpp>
#include <cotan/engine/error.hpp>
#include <cotan/engine/memory.hpp>
#include <map>
#include <queue>
#include <set>

namespace cotan::detail_ {
namespace {

// Large buffers that start at the same place within a page fight over cache sets when one sweep touches them all, so
// each gets a page of slack and starts somewhere else in it.
constexpr Index page = 4096;
constexpr Index large = 32 * page;
constexpr Index skew = 17 * cache_line;

Index room_for(const Lifetime& buffer) {
  return round_up(buffer.bytes, cache_line) + (buffer.bytes >= large ? page : 0);
}

/// The gaps of a growing arena. A request takes the smallest gap that fits, and neighbouring gaps join.
class Gaps {
 public:
  Index take(Index bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best != by_size_.end()) {
      const auto [size, offset] = *best;
      erase(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const Index offset = absorb_gap_before(end_);
    end_ = offset + bytes;
    require(end_ < Index{1} << 61, "the program needs more memory than can be addressed");
    return offset;
  }

  void release(Index offset, Index bytes) {
    Index end = offset + bytes;
    if (by_offset_.contains(end)) end += erase(end);
    const Index start = absorb_gap_before(offset);
    insert(start, end - start);
  }

  Index end() const { return end_; }

 private:
  /// Removes the gap that ends at `offset`, if there is one, and returns where it started.
  Index absorb_gap_before(Index offset) {
    const auto after = by_offset_.lower_bound(offset);
    if (after == by_offset_.begin()) return offset;
    const auto [start, size] = *std::prev(after);
    return start + size == offset ? offset - erase(start) : offset;
  }

  void insert(Index offset, Index size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  Index erase(Index offset) {
    const Index size = by_offset_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::map<Index, Index> by_offset_;
  std::set<std::pair<Index, Index>> by_size_;
  Index end_ = 0;
};

/// Gives each of these buffers, in the order of their first steps, the best gap at that time. Returns the bytes used.
Index place_in_time(const std::vector<Lifetime>& buffers, std::vector<Index> chosen, Index base,
                    std::vector<Index>& offsets) {
  std::ranges::stable_sort(chosen, {}, [&](Index i) { return buffers[i].first; });
  using Lease = std::pair<Index, Index>;  // last step, buffer
  std::priority_queue<Lease, std::vector<Lease>, std::greater<>> leases;
  Gaps gaps;
  for (const Index i : chosen) {
    for (; !leases.empty() && leases.top().first < buffers[i].first; leases.pop())
      gaps.release(offsets[leases.top().second] - base, room_for(buffers[leases.top().second]));
    offsets[i] = base + gaps.take(room_for(buffers[i]));
    leases.emplace(buffers[i].last, i);
  }
  return gaps.end();
}

/// Gives each, in the order given, the lowest place that is free for its whole life. With the largest first this packs
/// more tightly, but it takes quadratic time.
Index place_lowest(const std::vector<Lifetime>& buffers, std::span<const Index> chosen, std::vector<Index>& offsets) {
  std::multimap<Index, const Lifetime*> placed;
  Index end = 0;
  for (const Index i : chosen) {
    const Lifetime& buffer = buffers[i];
    offsets[i] = 0;
    for (const auto& [offset, other] : placed) {
      if (offset >= offsets[i] + room_for(buffer)) break;
      if (other->first <= buffer.last && buffer.first <= other->last)
        offsets[i] = std::max(offsets[i], offset + room_for(*other));
    }
    placed.emplace(offsets[i], &buffer);
    end = std::max(end, offsets[i] + room_for(buffer));
  }
  return end;
}

Index most_in_use(const std::vector<Lifetime>& buffers, const std::vector<Index>& chosen) {
  std::vector<std::tuple<Index, bool, Index>> changes;  // step, whether it is after the step, bytes
  for (const Index i : chosen) {
    changes.emplace_back(buffers[i].first, false, buffers[i].bytes);
    changes.emplace_back(buffers[i].last, true, -buffers[i].bytes);
  }
  std::ranges::stable_sort(changes);
  Index most = 0;
  Index now = 0;
  for (const auto& change : changes) most = std::max(most, now += std::get<2>(change));
  return most;
}

}  // namespace

ArenaLayout lay_out_arena(std::vector<Lifetime> buffers) {
  std::vector<Index> owners;
  for (Index i = std::ssize(buffers) - 1; i >= 0; --i) {  // the first of a chain of aliases holds the place for all
    if (buffers[i].alias_of >= 0) buffers[buffers[i].alias_of].last = buffers[i].last;
    if (buffers[i].alias_of < 0 && buffers[i].bytes > 0) owners.push_back(i);
  }
  std::ranges::reverse(owners);
  ArenaLayout plan{.offsets = std::vector<Index>(buffers.size())};
  plan.bytes = place_in_time(buffers, owners, 0, plan.offsets);
  plan.live_bytes = most_in_use(buffers, owners);

  if (plan.bytes - plan.live_bytes > std::max(plan.live_bytes / 100, page)) {
    std::ranges::stable_sort(owners, std::greater(), [&](Index i) { return buffers[i].bytes; });
    const auto rest = owners.begin() + std::min<Index>(std::ssize(owners), 1000);
    ArenaLayout other = plan;
    const Index base = place_lowest(buffers, {owners.begin(), rest}, other.offsets);
    other.bytes = base + place_in_time(buffers, {rest, owners.end()}, base, other.offsets);
    if (other.bytes < plan.bytes) plan = std::move(other);
  }

  Index large_count = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    Index& offset = plan.offsets[i];
    if (buffers[i].alias_of >= 0) {
      offset = plan.offsets[buffers[i].alias_of];
    } else if (buffers[i].bytes >= large) {
      offset += (skew * large_count++ + page - offset % page) % page;
    }
  }
  return plan;
}

}  // namespace cotan::detail_
