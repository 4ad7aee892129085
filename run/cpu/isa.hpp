// Picking a kernel at run time. Each file in simd/ is compiled once for each instruction set, and defines a function
// template such as `gemm<Isa, T>()` for that set alone. `on_isa` calls the one that a device asks for.
#pragma once

#include <cotan/engine/device.hpp>
#include <cotan/engine/shape.hpp>
#include <type_traits>

namespace cotan::cpu {

constexpr Index vector_bytes(Isa isa) { return Index{16} << static_cast<int>(isa); }

/// Calls `function` with `isa` as a compile-time constant.
template <class Function>
auto on_isa([[maybe_unused]] Isa isa, const Function& function) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return function(std::integral_constant<Isa, Isa::avx512>());
  if (isa == Isa::avx2) return function(std::integral_constant<Isa, Isa::avx2>());
#endif
  return function(std::integral_constant<Isa, Isa::baseline>());
}

}  // namespace cotan::cpu
