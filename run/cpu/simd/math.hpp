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

/// Computes the `wanted` lanes of y again, one by one.
template <class Functor, class T>
Vector<T> by_lane(Functor functor, Vector<T> a, Vector<T> b, xsimd::batch_bool<T> wanted, Vector<T> y) {
  if (!any(wanted)) return y;
  const Vector<T> marks = select(wanted, Vector<T>(1), Vector<T>(0));
  for (Index i = 0; i < width<T>; ++i) {
    if (marks.data[i] != 0) y.data[i] = functor(T{a.data[i]}, T{b.data[i]});
  }
  return y;
}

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
  const Vector<T> ratio = abs(y / x);
  const Vector<T> angle = xsimd::atan(ratio);
  const Vector<T> size = select(x < Vector<T>(0), Vector<T>(std::numbers::pi_v<T>) - angle, angle);
  return by_lane(functor, y, x, !(ratio > Vector<T>(0x1p-60) && ratio < Vector<T>(0x1p60)), copysign(size, y));
}

/// e^(b log a) has digits to spare in f64. That leaves the edges, and negative bases.
inline Vector<float> compute(functors::Pow functor, Vector<float> a, Vector<float> b) {
  using Doubles [[gnu::vector_size(2 * sizeof(Vector<double>))]] = double;
  struct Halves {
    Vector<double> low, high;
  };
  const auto widened = [](Vector<float> x) {
    return __builtin_bit_cast(Halves, __builtin_convertvector(x.data, Doubles));
  };
  const auto power = [](Vector<double> base, Vector<double> exponent) {
    return compute(functors::Exp(), exponent * xsimd::log(base));
  };
  const Halves both{power(widened(a).low, widened(b).low), power(widened(a).high, widened(b).high)};
  const Vector<float> y = __builtin_convertvector(__builtin_bit_cast(Doubles, both), Vector<float>::register_type);
  return by_lane(functor, a, b, isnan(y) || !(a > Vector<float>(0) && a < Vector<float>(0x1p127F)), y);
}

template <class Functor, class T>
  requires Functor::by_lane
Vector<T> compute(Functor functor, Vector<T> a, Vector<T> b) {
  return by_lane(functor, a, b, xsimd::batch_bool<T>(true), a);
}

}  // namespace
}  // namespace cotan::cpu
