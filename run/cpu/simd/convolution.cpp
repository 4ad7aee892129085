#include <cotan/run/cpu/simd/product.hpp>

namespace cotan::cpu {

template <Isa, class T>
Gemm<T> gathering_gemm(bool lanewise) {
  return lanewise ? multiply_panels<Reading::lanewise, T> : multiply_panels<Reading::gathered, T>;
}

template Gemm<float> gathering_gemm<this_isa, float>(bool);
template Gemm<double> gathering_gemm<this_isa, double>(bool);

}  // namespace cotan::cpu
