// The register tile of a contraction: a block of sums that stays in the registers while terms are added to it. With
// vectors it is the heart of the CPU's products and convolutions, and with text that of the exported C.
#pragma once

namespace cotan::functors {

/// How many rows of so many vectors fit: the sums take up to three quarters of the registers.
constexpr int tile_rows(int vectors, int registers) {
  const int room = registers * 3 / 4 / vectors;
  return room < 8 ? room : 8;
}

/// Where rows and vectors are few, each sum is split in 2 or 4 chains, which take the terms in turns, and so hide the
/// latency of adding. `Registers` has the counts `vectors` and `chains`, and the array `sums`.
template <class Registers>
struct RegisterTile : Registers {
  using Registers::chains, Registers::sums, Registers::vectors;

  /// Adds a(v) * b(v) to each of a row's sums, as the term of this step.
  [[gnu::always_inline]] void add_terms(int row, int step, const auto& a, const auto& b) {
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) {
      auto& sum = sums[(row * vectors + v) * chains + step % chains];
      sum = fma(a(v), b(v), sum);
    }
  }

  [[gnu::always_inline]] auto total(int row, int v) const {
    const auto* own = &sums[(row * vectors + v) * chains];
    if (chains == 1) return own[0];
    return chains == 2 ? own[0] + own[1] : (own[0] + own[1]) + (own[2] + own[3]);
  }
};

}  // namespace cotan::functors
