// The GPU as the engine sees it. A process has one stream, so all its programs and copies happen in order. These
// functions exist only if `has_cuda`.
#pragma once

#include <cotan/engine/kernel.hpp>

struct CUevent_st;

namespace cotan::cuda {

/// Streams are never destroyed, since static objects and the libraries' handles may refer to them until the end.
CUstream_st* create_stream();
CUstream_st* shared_stream();
/// Waits for all that has been launched.
void synchronize();

/// Memory of the GPU, and memory of the host that the GPU can reach. Neither is zeroed.
std::shared_ptr<std::byte> allocate(Index bytes);
std::shared_ptr<std::byte> allocate_pinned(Index bytes);

/// Both wait for the bytes to arrive.
void upload(void* to, const void* from, Index bytes);
void download(void* to, const void* from, Index bytes);

/// Pinned memory for a value that crosses again and again.
class Staging {
 public:
  explicit Staging(Index bytes);

  /// Waits only for the value before. `from` may change as soon as this returns.
  void send(void* to, const void* from) const;
  /// Waits. The bytes stay until the next call.
  const std::byte* fetch(const void* from) const;

 private:
  Index bytes_;
  std::shared_ptr<std::byte> pinned_;
  std::shared_ptr<CUevent_st> sent_;
};

/// A kernel that copies its first input to its output.
Kernel prepare_copy(const Preparation& node);

}  // namespace cotan::cuda
