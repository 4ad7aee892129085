#include <cotan/run/cpu/simd/product.hpp>

namespace cotan::cpu {

template <Isa, class T>
Gemm<T> gathering_gemm(Reading reading) {
  if (reading == Reading::planar) return multiply_panels<Reading::planar, T>;
  return reading == Reading::lanewise ? multiply_panels<Reading::lanewise, T> : multiply_panels<Reading::gathered, T>;
}

template Gemm<float> gathering_gemm<this_isa, float>(Reading);
template Gemm<double> gathering_gemm<this_isa, double>(Reading);

}  // namespace cotan::cpu
