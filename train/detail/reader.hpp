// The batches of one epoch of a source, in order.
#pragma once

#include <condition_variable>
#include <cotan/engine/counter.hpp>
#include <cotan/train/source.hpp>
#include <deque>
#include <thread>

namespace cotan::detail_ {

void validate(const BatchSource& source);

/// What the requests of an epoch get from its stream.
struct EpochSeeds {
  EpochSeeds(const Stream& epoch) : batches(epoch.fork("batch")), order(epoch.fork("order").bits(0)) {}

  Stream batches;
  std::uint64_t order;
};

/// Asks for one batch on the calling thread.
Dataset read_batch(const BatchSource& source, Index epoch, const EpochSeeds& seeds, Index number);

class Reader {
 public:
  Reader(const BatchSource& source, Index epoch, const Stream& seeds, Index first);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  /// Waits for the source's current call.
  ~Reader();

  /// What the source has thrown comes out in the place of its batch.
  Dataset next();

 private:
  void read_ahead(Index first);

  const BatchSource& source_;
  Index epoch_;
  EpochSeeds seeds_;
  Index next_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Dataset> ready_;
  std::exception_ptr failure_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace cotan::detail_
