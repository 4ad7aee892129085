// The memory plan: buffers whose lifetimes do not overlap share the bytes of one arena.
#pragma once

#include <cotan/engine/shape.hpp>
#include <vector>

namespace cotan::detail_ {

/// A buffer that is in use from step `first` to step `last`, both included.
struct Lifetime {
  Index bytes = 0;
  Index first = 0;
  Index last = 0;
  /// An earlier buffer of the same size, whose `last` is this one's `first`, and whose place this one takes.
  Index alias_of = -1;
};

struct ArenaLayout {
  std::vector<Index> offsets;  // multiples of a cache line
  Index bytes = 0;
  /// The most that is in use at one time, which no plan can undercut.
  Index live_bytes = 0;
};

/// Takes O(n log n) for n buffers.
ArenaLayout lay_out_arena(std::vector<Lifetime> buffers);

}  // namespace cotan::detail_
