// The threads that kernels share their work with. A caller waits for work, never for workers: it offers the parts of a
// job to whichever workers are free, and does every part that nobody else has claimed. So a worker that is late, busy
// with another caller or lost in a fork costs nothing. Idle workers spin briefly, and then sleep.
#pragma once

#include <cotan/engine/detail/cores.hpp>

namespace cotan::detail_ {

/// Calls `run(context, part)` once for each of up to `most_threads` parts, in the caller's floating-point mode. When
/// all have ended, it throws the exception of one that threw. It allocates only when it starts a worker.
void run_parts(int parts, void (*run)(const void* context, int part), const void* context);

/// While it lasts, this thread does all parts of its jobs itself if it is `alone`.
class WorkersScope {
 public:
  explicit WorkersScope(bool alone);
  WorkersScope(const WorkersScope&) = delete;
  WorkersScope& operator=(const WorkersScope&) = delete;
  ~WorkersScope();

  /// Whether there has been any job.
  bool had_parts() const { return had_parts_; }

 private:
  friend void run_parts(int parts, void (*run)(const void* context, int part), const void* context);

  bool alone_;
  bool had_parts_ = false;
  WorkersScope* outer_;
};

template <class Work>
void run_parts(int parts, const Work& work) {
  run_parts(
      parts, [](const void* context, int part) { (*static_cast<const Work*>(context))(part); }, &work);
}

}  // namespace cotan::detail_
