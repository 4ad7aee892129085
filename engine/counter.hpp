// Counter-based random numbers. A draw is a pure function of a key and an index, so it is the same whatever the
// dtype, the layout, the thread count and the order of evaluation.
#pragma once

#include <bit>
#include <cmath>
#include <cotan/config.hpp>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace cotan {

/// A stream of draws. Each is the SplitMix64 finalizer of a point in a Weyl sequence that starts at the key.
class Stream {
 public:
  explicit constexpr Stream(std::uint64_t seed) : key_(mix(seed + golden)) {}

  /// An unrelated stream for each number or name.
  constexpr Stream fork(std::uint64_t number) const { return Stream(bits(number)); }
  constexpr Stream fork(std::string_view name) const {
    Stream stream = *this;
    for (const char letter : name) stream = stream.fork(static_cast<unsigned char>(letter));
    return stream;
  }

  constexpr std::uint64_t bits(std::uint64_t index) const { return mix(key_ + golden * index); }

  /// In [0, 1). It has 24 bits, so f32 holds it exactly.
  constexpr double uniform(std::uint64_t index) const { return static_cast<int>(bits(index) >> 40) * 0x1p-24; }

  /// Standard normal, by Box and Muller's transform of the two halves of one draw.
  COTAN_SHARED double normal(std::uint64_t index) const { return normal_of(bits(index)); }

  /// It has no branch and no call, so that a loop over draws is vectorized.
  COTAN_SHARED static double normal_of(std::uint64_t draw) {
    const double radius = std::sqrt(-2 * logarithm((exactly(draw >> 32) + 0.5) * 0x1p-32));
    const double half_turns = std::abs(exactly(draw & 0xffffffff) * 0x1p-31 - 1);
    return radius * sine(std::numbers::pi * (half_turns - 0.5));
  }

  /// In [0, bound).
  constexpr std::int64_t below(std::int64_t bound, std::uint64_t index) const {
    return static_cast<std::int64_t>(bits(index) % static_cast<std::uint64_t>(bound));
  }

 private:
  static constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;

  static constexpr std::uint64_t mix(std::uint64_t word) {
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
    return word ^ (word >> 31);
  }

  /// For a number below 2^52.
  COTAN_SHARED static double exactly(std::uint64_t number) {
    return std::bit_cast<double>(std::bit_cast<std::uint64_t>(0x1p52) | number) - 0x1p52;
  }

  /// x = 2^n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
  COTAN_SHARED static double logarithm(double x) {
    const std::uint64_t exponent = std::bit_cast<std::uint64_t>(x * std::numbers::sqrt2) >> 52;
    const auto m = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) + ((1023 - exponent) << 52));
    const double s = (m - 1) / (m + 1);
    const double atanh =
        s * series(s * s, 1.0, 1 / 3.0, 1 / 5.0, 1 / 7.0, 1 / 9.0, 1 / 11.0, 1 / 13.0, 1 / 15.0, 1 / 17.0, 1 / 19.0);
    return (exactly(exponent) - 1023) * std::numbers::ln2 + 2 * atanh;
  }

  /// Taylor's series, for up to a quarter turn.
  COTAN_SHARED static double sine(double x) {
    return x * series(-x * x, 1.0, 1 / 6.0, 1 / 120.0, 1 / 5040.0, 1 / 362880.0, 1 / 39916800.0, 1 / 6227020800.0,
                      1 / 1307674368000.0, 1 / 355687428096000.0, 1 / 121645100408832000.0);
  }

  /// The sum of each coefficient times the next power of x, two terms at a time.
  template <class... Later>
  COTAN_SHARED static double series(double x, double first, double second, Later... later) {
    if constexpr (sizeof...(later) == 0) {
      return first + second * x;
    } else {
      return (first + second * x) + x * x * series(x, later...);
    }
  }

  std::uint64_t key_;
};

}  // namespace cotan
