// The kernel of random draws.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/ops/math/random.hpp>
#include <cotan/run/cpu/isa.hpp>

namespace cotan::cpu {

/// So many consecutive draws.
template <Isa, class Distribution>
void draw_some(Distribution draw, Stream stream, Index first, Index count, double* values);

/// Writes a tensor's elements from `first` to `last`, starting at `to`.
template <class Distribution>
void draw_range(Distribution draw, Stream stream, detail_::Placement place, Isa isa, DType dtype, std::byte* to,
                Index first, Index last) {
  const auto some = on_isa(isa, [](auto known) { return &draw_some<known, Distribution>; });
  std::array<double, 256> values;
  for (Index count = 0; first < last; first += count, to += count * size_of(dtype)) {
    count = std::min(last - first, std::ssize(values));
    if (place.block != place.pitch) count = std::min(count, place.block - first % place.block);
    some(draw, stream, place(first), count, values.data());
    on_dtype(dtype, [&]<class T>(T) {
      std::transform(values.begin(), values.begin() + count, reinterpret_cast<T*>(to),
                     [](double x) { return convert<T>(x); });
    });
  }
}

/// The input is a Random's state.
template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& draw, detail_::Placement place);

}  // namespace cotan::cpu
