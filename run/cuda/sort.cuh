// A stable sort of indices, with no atomics and no thread that waits for another. Each launch merges sorted runs, and
// in it each thread finds the new place of one element, by a binary search in each of the other runs.
#pragma once

#include <cotan/engine/launch.cuh>

namespace cotan::cuda {

/// An entry of a table, and where in the list of indices it is named.
struct Mention {
  Index entry;
  Index position;

  COTAN_SHARED bool precedes(const Mention& other) const {
    return entry < other.entry || (entry == other.entry && position < other.position);
  }
};

struct MergeRuns {
  /// 16 runs become one. That takes more searching than pairs would, but a quarter of the launches.
  static constexpr int fan_bits = 4;

  const Index* indices;
  Index count;
  Index entries;  // what a negative index counts back from
  int run_bits;   // the runs have 2^run_bits elements. Runs of one are read from `indices`
  const Mention* from;
  Mention* to;

  COTAN_SHARED Mention at(Index i) const {
    return run_bits > 0 ? from[i] : Mention{indices[i] < 0 ? indices[i] + entries : indices[i], i};
  }

  /// How many of a run's elements precede `own`.
  COTAN_SHARED Index rank(const Mention& own, Index first, Index last) const {
    Index low = first;
    while (low < last) {
      const Index middle = (low + last) >> 1;
      if (at(middle).precedes(own)) {
        low = middle + 1;
      } else {
        last = middle;
      }
    }
    return low - first;
  }

  COTAN_SHARED void operator()(Index i) const {
    const Mention own = at(i);
    const Index run = Index{1} << run_bits;
    const Index start = i & -(run << fan_bits);
    const Index end = std::min(start + (run << fan_bits), count);
    Index place = start;
    for (Index first = start; first < end; first += run) place += rank(own, first, std::min(first + run, end));
    to[place] = own;
  }
};

/// The mentions in the order of their entries, and those of one entry as they came. They are somewhere in `scratch`,
/// which has room for twice as many.
inline const Mention* sort_mentions(const Queue& queue, const Index* indices, Index count, Index entries,
                                    Mention* scratch) {
  Mention* sorted = scratch;
  Mention* spare = scratch + count;
  for (int bits = 0; bits == 0 || Index{1} << bits < count; bits += MergeRuns::fan_bits) {
    for_each(queue, count, MergeRuns{indices, count, entries, bits, sorted, spare});
    std::swap(sorted, spare);
  }
  return sorted;
}

}  // namespace cotan::cuda
