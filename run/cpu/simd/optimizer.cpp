#include <cotan/run/cpu/optimizer.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {

using Factors = functors::Factors<double>;
using functors::Trained;

template <Isa, class T>
[[gnu::flatten]] bool all_finite(const T* values, T scale, Index count) {
  Vector<T> flags(0);  // x * 0 is NaN unless x is finite, and or-ing a NaN's bits into zeros keeps it one
  sweep<T>(0, count,
           [&](Index i, auto lanes) { flags = flags | (lanes.load(values + i) * Vector<T>(scale) * Vector<T>(0)); });
  return !xsimd::any(isnan(flags));
}

template <Isa, class T, class Rule>
[[gnu::flatten]] void take_step(Rule rule, Factors now, Trained<T> tensors, Index first, Index count) {
  using V = Vector<T>;
  sweep<T>(first, first + count, [=](Index i, auto lanes) {
    V w = lanes.load(tensors.w + i);
    V a = tensors.a != nullptr ? lanes.load(tensors.a + i) : V(0);
    V b = tensors.b != nullptr ? lanes.load(tensors.b + i) : V(0);
    rule.apply(functors::Splat<T, V>(), now, tensors.g != nullptr ? lanes.load(tensors.g + (i - first)) : V(0), w, a,
               b);
    lanes.store(tensors.w + i, w);
    if (tensors.a != nullptr) lanes.store(tensors.a + i, a);
    if (tensors.b != nullptr) lanes.store(tensors.b + i, b);
  });
}

template <Isa, class T>
[[gnu::flatten]] void take_step_on_rows(double rate, Trained<T> tensors, const Index* rows, Index count, Index row) {
  for (Index i = 0; i < count; ++i, tensors.g += row)
    take_step<this_isa>(functors::SgdRule{}, {rate, 0}, tensors, rows[i] * row, row);
}

template void take_step_on_rows<this_isa>(double, Trained<float>, const Index*, Index, Index);
template void take_step_on_rows<this_isa>(double, Trained<double>, const Index*, Index, Index);
template bool all_finite<this_isa>(const float*, float, Index);
template bool all_finite<this_isa>(const double*, double, Index);
template void take_step<this_isa>(functors::SgdRule, Factors, Trained<float>, Index, Index);
template void take_step<this_isa>(functors::SgdRule, Factors, Trained<double>, Index, Index);
template void take_step<this_isa>(functors::RmsPropRule, Factors, Trained<float>, Index, Index);
template void take_step<this_isa>(functors::RmsPropRule, Factors, Trained<double>, Index, Index);
template void take_step<this_isa>(functors::AdamRule, Factors, Trained<float>, Index, Index);
template void take_step<this_isa>(functors::AdamRule, Factors, Trained<double>, Index, Index);

}  // namespace cotan::cpu
