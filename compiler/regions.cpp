#include <cotan/compiler/regions.hpp>
#include <numeric>

namespace cotan::detail {
namespace {

/// Threads drift apart within a region, so none of its buffers can share memory. This bounds what that costs.
constexpr Index most_bytes = 256 << 10;
constexpr Index least_work = Index{1} << 16;  // of a thread
constexpr Index least_work_a_step = 1 << 11;  // below this, threads mostly make calls and fight over cache lines
constexpr Index least_rows = 4;
constexpr Index least_steps = 4;  // fewer would only move their rows from one cache to another and back

}  // namespace

bool RegionFinder::fits(const Preparation& node, std::span<const Id> reads, std::span<const Id> writes) const {
  const std::optional<RowWise>& own = node.internal.row_wise;
  if (!own || std::gcd(open_.rows, own->rows) < 2 * least_rows || bytes_ > most_bytes) return false;
  // A step may write what an earlier one has, as where a piece goes over a background of zeros.
  const auto lines_up = [&](std::span<const Id> buffers, const std::vector<bool>& split) {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const auto found = written_.find(buffers[i]);
      if (found != written_.end() && !(found->second && split[i])) return false;
    }
    return true;
  };
  return lines_up(reads, own->split_inputs) && lines_up(writes, own->split_outputs);
}

void RegionFinder::add(Index step, const Preparation& node, std::span<const Id> reads, std::span<const Id> writes) {
  if (!fits(node, reads, writes)) close();
  if (!fits(node, reads, writes)) return;
  if (open_.rows == 0) open_.first = step;
  open_.last = step + 1;
  open_.rows = std::gcd(open_.rows, node.internal.row_wise->rows);
  work_ += node.internal.row_wise->work;
  open_.parts = std::min({Index{node.device.threads}, work_ / std::max(least_work, least_work_a_step * ++steps_),
                          open_.rows / least_rows});
  bytes_ += node.scratch_bytes;
  for (std::size_t i = 0; i < writes.size(); ++i) {
    const bool is_new = written_.try_emplace(writes[i], node.internal.row_wise->split_outputs[i]).second;
    if (is_new && std::ranges::count(reads, writes[i]) == 0) bytes_ += node.outputs[i].bytes();
  }
}

void RegionFinder::close() {
  if (open_.parts > 1 && steps_ >= least_steps) regions.push_back(open_);
  open_ = {};
  work_ = bytes_ = steps_ = 0;
  if (!written_.empty()) written_.clear();
}

}  // namespace cotan::detail
