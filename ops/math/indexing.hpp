// Kernels that read indices or labels: their sizes, and what they say about one that is out of range.
#pragma once

#include <cotan/config.hpp>
#include <cotan/engine/error.hpp>
#include <cotan/engine/shape.hpp>

namespace cotan::detail_ {

/// From a table[outer, size, inner] to a list[outer, count, inner], or with `scatter` the other way, adding.
struct Lookup {
  Index outer, size, inner;
  Index count;
  Index lowest;  // of the indices
  bool scatter;
};

/// Integers wrap round.
template <class T>
COTAN_SHARED T plus(T a, T b) {
  using Word = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  return static_cast<T>(static_cast<Word>(a) + static_cast<Word>(b));
}

inline std::string bad_index(Index index, Index size) {
  return message("index ", index, " is outside the ", size, " entries");
}

inline std::string bad_label(Index label, Index sample, Index classes) {
  return message("label ", label, " of sample ", sample, " is outside the ", classes, " classes",
                 label < 0 ? ". If it marks padding, give the loss the option ignore" : "");
}

}  // namespace cotan::detail_
