// A kernel that reads indices or labels checks them in a first launch. The others do nothing if that has found a fault.
#pragma once

#include <cotan/engine/launch.cuh>

namespace cotan::cuda {

struct RequireRange {
  Queue queue;
  const Index* indices;
  Index lowest;
  Index end;

  COTAN_SHARED void operator()(Index i) const {
    if (indices[i] < lowest || indices[i] >= end) report(queue, indices[i], i);
  }
};

/// The queue for the launches that rely on the check.
inline Queue checked(const Call& call, const Index* indices, Index count, Index lowest, Index end) {
  Queue queue = *call.queue;
  for_each(queue, count, RequireRange{queue, indices, lowest, end});
  queue.needs_good_status = true;
  return queue;
}

}  // namespace cotan::cuda
