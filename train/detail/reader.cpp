#include <cotan/train/detail/reader.hpp>

namespace cotan::detail_ {

void validate(const BatchSource& source) {
  require(source.make != nullptr, "the source has no function to make batches");
  require(source.batches > 0, "a source must have at least one batch, not ", source.batches);
  require(source.read_ahead >= 0, "a source cannot read ", source.read_ahead, " batches ahead");
}

Dataset read_batch(const BatchSource& source, Index epoch, const EpochSeeds& seeds, Index number) {
  Dataset batch = source.make({epoch, number, seeds.batches.bits(number), seeds.order});
  require(batch.size() > 0, "batch ", number, " of the source has no samples");
  return batch;
}

Reader::Reader(const BatchSource& source, Index epoch, const Stream& seeds, Index first)
    : source_(source), epoch_(epoch), seeds_(seeds), next_(first) {
  if (source.read_ahead > 0) thread_ = std::thread([this, first] { read_ahead(first); });
}

Reader::~Reader() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(mutex_);
  closing_ = true;
  lock.unlock();
  changed_.notify_all();
  thread_.join();
}

void Reader::read_ahead(Index first) {
  std::unique_lock lock(mutex_);
  for (Index number = first; number < source_.batches && !failure_; ++number) {
    changed_.wait(lock, [&] { return closing_ || std::ssize(ready_) < source_.read_ahead; });
    if (closing_) return;
    lock.unlock();
    try {
      Dataset batch = read_batch(source_, epoch_, seeds_, number);
      lock.lock();
      ready_.push_back(std::move(batch));
    } catch (...) {
      if (!lock.owns_lock()) lock.lock();
      failure_ = std::current_exception();
    }
    changed_.notify_all();
  }
}

Dataset Reader::next() {
  if (!thread_.joinable()) return read_batch(source_, epoch_, seeds_, next_++);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || !ready_.empty(); });
  if (ready_.empty()) std::rethrow_exception(failure_);
  Dataset batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  return batch;
}

}  // namespace cotan::detail_
