// Kernels that read and write a stream's history. ops/nodes/history.hpp describes the ring.
#pragma once

#include <cotan/ops/nodes/history.hpp>

namespace cotan::cpu {

/// Steps that are neighbours in memory. They are counted from step now - capacity, and step i is in row i + shift.
struct StepRun {
  Index end;
  Index shift;
};

/// The history's older steps, its newer ones, and the block's. Each run starts where the one before it ends.
inline std::array<StepRun, 3> step_runs(Index now, Index capacity) {
  const Index head = capacity > 0 ? static_cast<Index>(static_cast<std::uint64_t>(now) % capacity) : 0;
  return {{{capacity - head, head}, {capacity, head - capacity}, {std::numeric_limits<Index>::max(), -capacity}}};
}

Kernel prepare_recall(const detail_::Recall& op, Preparation& node);

/// Its last three inputs are a block, `now` and a count. As an op it has the history before those, which it copies. As
/// an update it finds the history in its output.
Kernel prepare_record(Preparation& node);

}  // namespace cotan::cpu
