#include <cotan/run/cpu/random.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {

template <Isa, class Distribution>
[[gnu::flatten]] void draw_some(Distribution draw, Stream stream, Index first, Index count, double* values) {
  for (Index i = 0; i < count; ++i) values[i] = draw(stream, first + i);
}

template void draw_some<this_isa>(detail_::Uniform, Stream, Index, Index, double*);
template void draw_some<this_isa>(detail_::Normal, Stream, Index, Index, double*);
template void draw_some<this_isa>(detail_::Keep, Stream, Index, Index, double*);

}  // namespace cotan::cpu
