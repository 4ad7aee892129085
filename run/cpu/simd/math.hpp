// `compute(functor, vectors...)`. For f32, the functions that networks spend their time in are written out here: they
// have no branch, and are several times as fast as the vector library's. Each is within 3 ulp.
#pragma once

#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see vector.hpp

using Floats = Vector<float>;
using Integers = Vector<std::int32_t>;

// These keep NaN.
#ifdef __AVX512F__
inline Floats at_most(Floats x, float limit) { return _mm512_min_ps(Floats(limit), x); }
inline Floats at_least(Floats x, float limit) { return _mm512_max_ps(Floats(limit), x); }
#else
inline Floats at_most(Floats::register_type x, float limit) { return limit < x ? Floats(limit).data : x; }
inline Floats at_least(Floats::register_type x, float limit) { return limit > x ? Floats(limit).data : x; }
#endif

inline Floats power_of_two(Integers n) { return __builtin_bit_cast(Floats, (n + Integers(127)) << 23); }

/// e^x = 2^n (1 + rest)
struct Exponential {
  explicit Exponential(Floats x) {
    const Floats whole(0x1.8p23F);  // adding it rounds to an integer, which is then in the low bits
    const Floats rounded = fma(x, Floats(std::numbers::log2e_v<float>), whole);
    count = rounded - whole;
    constexpr double ln2_high = 0x1.63p-1;  // so short that its product with the count is exact
    const Floats r = fma(count, Floats(ln2_high - std::numbers::ln2), fma(count, Floats(-ln2_high), x));
    const Floats square = r * r;
    const Floats low = fma(r, Floats(1.0F / 6), Floats(0.5F));  // Taylor's series, since |r| < 0.35
    const Floats middle = fma(r, Floats(1.0F / 120), Floats(1.0F / 24));
    const Floats high = fma(r, Floats(1.0F / 5040), Floats(1.0F / 720));
    rest = fma(fma(fma(high, square, middle), square, low), square, r);
    n = __builtin_bit_cast(Integers, rounded) - __builtin_bit_cast(Integers, whole);
  }

  Integers n;
  Floats count;  // the same
  Floats rest;
};

/// For x from -104, where it is 0, to 89, where it overflows. 2^n may not be a float, so it comes in two factors.
inline Floats exp_in_range(Floats x) {
  const Exponential e(x);
#ifdef __AVX512F__
  return _mm512_scalef_ps(Floats(1) + e.rest, e.count);
#else
  const Floats first = power_of_two(e.n >> 1);
  return fma(first, e.rest, first) * power_of_two(e.n - (e.n >> 1));
#endif
}

template <class Functor, class... V>
auto compute(Functor functor, V... operands) {
  return functor(operands...);
}

inline Floats compute(functors::Exp /*exp*/, Floats x) { return exp_in_range(at_most(at_least(x, -104), 89)); }

inline Floats compute(functors::Sigmoid /*sigmoid*/, Floats x) {
  const Floats small = exp_in_range(at_least(x | Floats(-0.0F), -104));
  return select(x < Floats(0), small, Floats(1)) / (Floats(1) + small);
}

/// tanh x = (e^2x - 1) / (e^2x + 1)
inline Floats compute(functors::Tanh /*tanh*/, Floats x) {
  const Exponential e(at_most(abs(x + x), 20));
  const Floats scale = power_of_two(e.n);
  const Floats less_one = fma(scale, e.rest, scale - Floats(1));
  return (less_one / (less_one + Floats(2))) | (x & Floats(-0.0F));
}

template <std::size_t Count>
Floats polynomial(Floats x, const float (&from_the_highest)[Count]) {
  Floats sum(from_the_highest[0]);
#pragma GCC unroll 8
  for (std::size_t i = 1; i < Count; ++i) sum = fma(sum, x, Floats(from_the_highest[i]));
  return sum;
}

/// Minimax fits: below 1 of erf(x) / x in x^2, and from there to 4 of log(1 - erf(x)) in x - 1.
inline Floats compute(functors::Erf /*erf*/, Floats x) {
  const Floats size = at_most(abs(x), 4);
  const Floats near = size * polynomial(size * size, {-5.63137466e-4F, 4.91754059e-3F, -0.0267113037F, 0.112801798F,
                                                      -0.37612325F, 1.12837911F});
  const Exponential e(polynomial(
      size - Floats(1), {-1.15043565e-3F, 9.02605336e-3F, -0.0410259627F, -0.843226969F, -2.63895845F, -1.84960556F}));
  const Floats scale = power_of_two(e.n);
  return select(size < Floats(1), near, Floats(1) - fma(scale, e.rest, scale)) | (x & Floats(-0.0F));
}

}  // namespace
}  // namespace cotan::cpu
