// An owned block of zeroed bytes, aligned for any vector load. Large blocks ask for huge pages.
#pragma once

#include <cotan/engine/shape.hpp>
#include <cstddef>
#include <cstdlib>
#include <memory>

namespace cotan::detail_ {

inline constexpr Index cache_line = 64;

constexpr Index round_up(Index size, Index multiple) { return (size + multiple - 1) / multiple * multiple; }

class Memory {
 public:
  /// Running out of memory is an Error.
  explicit Memory(Index bytes = 0);

  std::byte* data() const { return block_.get(); }

 private:
  struct Free {
    void operator()(std::byte* block) const;
  };
  std::unique_ptr<std::byte, Free> block_;
};

}  // namespace cotan::detail_
