// The SIMD loops of the elementwise ops.
#pragma once

#include <cotan/ops/cpu/isa.hpp>
#include <cotan/ops/cpu/tiling.hpp>

namespace cotan::cpu {

/// The loop for the functor at that position in `functors::All`.
template <Isa, class T>
TileFunction map_tile(std::size_t functor);

template <class T>
TileFunction map_tile_for(const Device& device, std::size_t functor) {
  return on_isa(device.isa, [&](auto isa) { return map_tile<isa, T>(functor); });
}

}  // namespace cotan::cpu
