// `compute(functor, vectors...)`. It takes cotan's own formulas where there are any, which are several times as fast as
// the vector library's.
#pragma once

#include <cotan/ops/math/functions.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see vector.hpp

template <class T>
struct Processor {
  static constexpr bool is_f32 = std::is_same_v<T, float>;
  using Number = T;
  using Floats = Vector<T>;
  using Bits = Vector<std::conditional_t<is_f32, std::uint32_t, std::uint64_t>>;

  static Bits bits_of(Floats x) { return __builtin_bit_cast(Bits, x); }
  static Floats from_bits(Bits bits) { return __builtin_bit_cast(Floats, bits); }

#ifdef __AVX512F__
  // These give their second operand if that is NaN.
  static Vector<float> at_most(Vector<float> x, float limit) { return _mm512_min_ps(_mm512_set1_ps(limit), x); }
  static Vector<float> at_least(Vector<float> x, float limit) { return _mm512_max_ps(_mm512_set1_ps(limit), x); }
  static Vector<float> times_power_of_two(Vector<float> x, Vector<float> n) { return _mm512_scalef_ps(x, n); }
  static Vector<double> at_most(Vector<double> x, double limit) { return _mm512_min_pd(_mm512_set1_pd(limit), x); }
  static Vector<double> at_least(Vector<double> x, double limit) { return _mm512_max_pd(_mm512_set1_pd(limit), x); }
  static Vector<double> times_power_of_two(Vector<double> x, Vector<double> n) { return _mm512_scalef_pd(x, n); }
#else
  static Floats at_most(Floats x, T limit) { return limit < x.data ? Floats(limit).data : x.data; }
  static Floats at_least(Floats x, T limit) { return limit > x.data ? Floats(limit).data : x.data; }
#endif
};

template <class Functor, class... V>
auto compute(Functor functor, V... operands) {
  return functor(operands...);
}

template <class Functor, class T>
  requires functors::HasFormula<Functor, Processor<T>>
Vector<T> compute(Functor functor, Vector<T> x) {
  const Vector<T> y = functors::Formulas<Processor<T>>::of(functor, x);
  if constexpr (functors::is_periodic<Functor>) {
    if (const auto is_far = abs(x) > Vector<T>(functors::largest_angle); any(is_far))
      return select(is_far, functor(x), y);
  }
  return y;
}

/// The vector library's is right where the ratio is neither huge, tiny nor NaN.
template <class T>
Vector<T> compute(functors::Atan2 functor, Vector<T> y, Vector<T> x) {
  constexpr T least = 0x1p-60;
  const Vector<T> ratio = abs(y / x);
  const Vector<T> angle = xsimd::atan(ratio);
  const Vector<T> size = select(x < Vector<T>(0), Vector<T>(std::numbers::pi_v<T>) - angle, angle);
  Vector<T> result = copysign(size, y);
  if (all(ratio > Vector<T>(least) && ratio < Vector<T>(1 / least))) return result;
  for (Index i = 0; i < width<T>; ++i) {
    if (!(ratio.data[i] > least && ratio.data[i] < 1 / least)) result.data[i] = functor(T{y.data[i]}, T{x.data[i]});
  }
  return result;
}

}  // namespace
}  // namespace cotan::cpu
