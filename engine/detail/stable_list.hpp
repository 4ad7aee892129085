// A list whose entries never move, so that one thread can read the old ones while another appends.
#pragma once

#include <atomic>
#include <bit>
#include <cotan/engine/graph.hpp>

namespace cotan::detail_ {

template <class T>
class StableList {
 public:
  Id size() const { return size_.load(std::memory_order_acquire); }

  const T& operator[](Id i) const { return *(chunks_[chunk_of(i)].data() + (i - start_of(chunk_of(i)))); }

  const T& push_back(T entry) {
    const int number = chunk_of(size());
    chunks_[number].reserve(smallest << number);
    const T& added = chunks_[number].emplace_back(std::move(entry));
    size_.store(size() + 1, std::memory_order_release);
    return added;
  }

 private:
  static constexpr std::size_t smallest = 64;  // and each chunk is twice as large as the one before

  static int chunk_of(Id i) { return static_cast<int>(std::bit_width(i / smallest + 1)) - 1; }
  static std::size_t start_of(int chunk) { return (smallest << chunk) - smallest; }

  std::array<std::vector<T>, 26> chunks_;
  std::atomic<Id> size_ = 0;
};

}  // namespace cotan::detail_
