#include <cotan/engine/compile/regions.hpp>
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

bool RegionFinder::fits(const Preparation& node, std::span<const Id> reads) const {
  if (std::gcd(open_.rows, node.internal.row_wise->rows) < 2 * least_rows || bytes_ > most_bytes) return false;
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const auto found = written_.find(reads[i]);
    if (found != written_.end() && !(found->second && node.internal.row_wise->split_inputs[i])) return false;
  }
  return true;
}

void RegionFinder::add(Index step, const Preparation& node, std::span<const Id> reads, std::span<const Id> writes) {
  if (!node.internal.row_wise || !fits(node, reads)) close();
  if (!node.internal.row_wise || !fits(node, reads)) return;
  if (open_.rows == 0) open_.first = step;
  open_.last = step + 1;
  open_.rows = std::gcd(open_.rows, node.internal.row_wise->rows);
  work_ += node.internal.row_wise->work;
  open_.parts = std::min({Index{node.device.threads}, work_ / std::max(least_work, least_work_a_step * ++steps_),
                          open_.rows / least_rows});
  bytes_ += node.scratch_bytes;
  for (std::size_t i = 0; i < writes.size(); ++i) {
    const auto [entry, is_new] = written_.try_emplace(writes[i], true);
    entry->second = entry->second && node.internal.row_wise->split_outputs[i];
    const bool continues = std::ranges::any_of(node.internal.aliases, [&](const Alias& alias) {
      return alias.required && alias.output == static_cast<int>(i);
    });
    if (is_new && !continues) bytes_ += node.outputs[i].bytes();
  }
}

void RegionFinder::close() {
  if (open_.parts > 1 && steps_ >= least_steps) regions.push_back(open_);
  open_ = {};
  work_ = bytes_ = steps_ = 0;
  if (!written_.empty()) written_.clear();
}

}  // namespace cotan::detail
