// `compute(functor, vectors...)`. For f32 it takes cotan's own formulas, which are several times as fast as the vector
// library's.
#pragma once

#include <cotan/ops/math/functions.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see vector.hpp

struct Processor {
  using Floats = Vector<float>;
  using Bits = Vector<std::uint32_t>;

  static Bits bits_of(Floats x) { return __builtin_bit_cast(Bits, x); }
  static Floats from_bits(Bits bits) { return __builtin_bit_cast(Floats, bits); }

#ifdef __AVX512F__
  static Floats at_most(Floats x, float limit) { return _mm512_min_ps(Floats(limit), x); }
  static Floats at_least(Floats x, float limit) { return _mm512_max_ps(Floats(limit), x); }
  static Floats times_power_of_two(Floats x, Floats n) { return _mm512_scalef_ps(x, n); }
#else
  static Floats at_most(Floats::register_type x, float limit) { return limit < x ? Floats(limit).data : x; }
  static Floats at_least(Floats::register_type x, float limit) { return limit > x ? Floats(limit).data : x; }
#endif
};

template <class Functor, class... V>
auto compute(Functor functor, V... operands) {
  return functor(operands...);
}

template <functors::HasFormula<Processor> Functor>
Vector<float> compute(Functor functor, Vector<float> x) {
  const Vector<float> y = functors::Formulas<Processor>::of(functor, x);
  if constexpr (functors::is_periodic<Functor>) {
    if (const auto is_far = abs(x) > Vector<float>(functors::largest_angle); any(is_far))
      return select(is_far, functor(x), y);
  }
  return y;
}

}  // namespace
}  // namespace cotan::cpu
