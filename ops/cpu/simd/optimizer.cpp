#include <cotan/ops/cpu/optimizer.hpp>
#include <cotan/ops/cpu/simd/vector.hpp>

namespace cotan::cpu {

using functors::Trained;

template <Isa, class T>
[[gnu::flatten]] bool all_finite(const T* values, T scale, Index first, Index last) {
  Vector<T> flags(0);  // x * 0 is NaN unless x is finite, and or-ing a NaN's bits into zeros keeps it one
  sweep<T>(first, last,
           [&](Index i, auto lanes) { flags = flags | (lanes.load(values + i) * Vector<T>(scale) * Vector<T>(0)); });
  return sum_of_lanes(flags) == 0;
}

template <Isa, class T, class Step>
[[gnu::flatten]] void take_step(Step step, Trained<T> tensors, Index first, Index last) {
  using V = Vector<T>;
  sweep<T>(first, last, [=](Index i, auto lanes) {
    V w = lanes.load(tensors.w + i);
    V a = tensors.a != nullptr ? lanes.load(tensors.a + i) : V(0);
    V b = tensors.b != nullptr ? lanes.load(tensors.b + i) : V(0);
    step.apply(functors::Splat<T, V>(), lanes.load(tensors.g + i), w, a, b);
    lanes.store(tensors.w + i, w);
    if (tensors.a != nullptr) lanes.store(tensors.a + i, a);
    if (tensors.b != nullptr) lanes.store(tensors.b + i, b);
  });
}

template bool all_finite<this_isa>(const float*, float, Index, Index);
template bool all_finite<this_isa>(const double*, double, Index, Index);
template void take_step<this_isa>(functors::SgdStep, Trained<float>, Index, Index);
template void take_step<this_isa>(functors::SgdStep, Trained<double>, Index, Index);
template void take_step<this_isa>(functors::RmsPropStep, Trained<float>, Index, Index);
template void take_step<this_isa>(functors::RmsPropStep, Trained<double>, Index, Index);
template void take_step<this_isa>(functors::AdamStep, Trained<float>, Index, Index);
template void take_step<this_isa>(functors::AdamStep, Trained<double>, Index, Index);

}  // namespace cotan::cpu
