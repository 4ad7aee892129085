// A size that a kernel divides indices by. A GPU has no instruction for that, and emulates it with dozens. So the host
// works out a reciprocal once, and a thread multiplies (Granlund and Montgomery's method).
#pragma once

#include <bit>
#include <cotan/config.hpp>
#include <cotan/engine/shape.hpp>

namespace cotan::cuda {

/// It reads as the Index that it was made from. The results are exact for every index that is not negative.
class Divisor {
 public:
  Divisor() = default;

  /// With 2^shift the first power of two from d on, 2^64 + multiplier is the first integer above 2^(64 + shift) / d.
  /// A size of 0 has no indices to divide.
  Divisor(Index size) : size_(size) {
    const auto d = static_cast<std::uint64_t>(size > 0 ? size : 1);
    shift_ = static_cast<int>(std::bit_width(d - 1));
    multiplier_ = static_cast<std::uint64_t>((((__uint128_t{1} << shift_) - d) << 64) / d + 1);
  }

  COTAN_SHARED operator Index() const { return size_; }

  COTAN_SHARED friend Index operator/(Index index, const Divisor& divisor) {
    const auto n = static_cast<std::uint64_t>(index);
    const auto high = static_cast<std::uint64_t>(__uint128_t{n} * divisor.multiplier_ >> 64);
    return static_cast<Index>((n + high) >> divisor.shift_);  // both are below 2^63
  }
  COTAN_SHARED friend Index operator%(Index index, const Divisor& divisor) {
    return index - index / divisor * divisor.size_;
  }

 private:
  Index size_ = 1;
  std::uint64_t multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace cotan::cuda
