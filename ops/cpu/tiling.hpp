// One loop nest for every kernel that walks a dense tensor beside some strided or broadcast ones: elementwise ops,
// copies, reductions and the passes of batch norm. Neighbouring axes that all operands walk alike are merged, the
// last two form a tile, and a kernel is just a function of a tile. So it works for any shape and any set of axes.
#pragma once

#include <cotan/ops/cpu/parallel.hpp>
#include <cotan/ops/math/strides.hpp>

namespace cotan::cpu {

inline constexpr int most_operands = 3;

/// Element (row, column) of a tile is at start + row * row_step + column * column_step in an operand.
struct Walk {
  Index start = 0;
  Index row_step = 0;
  Index column_step = 0;
};

/// A block of consecutive elements of the dense tensor, from `start`.
struct Tile {
  Index start = 0;
  Index rows = 0;
  Index columns = 0;
  Walk walks[most_operands];  // NOLINT(modernize-avoid-c-arrays): SIMD files must not call shared inline functions
};

class Tiling {
 public:
  /// `strides` has an entry for each operand. The first operand starts at its element number `offset`.
  Tiling(const Shape& shape, const std::vector<Dims>& strides, const Device& device, Index offset = 0);

  /// For operands that broadcast to `shape`.
  static Tiling broadcasting(const Shape& shape, const Types& operands, const Device& device);

  Index parts() const { return split_.parts(); }
  /// The only tile, if there is just one.
  const Tile* single_tile() const {
    return outer_.empty() && parts() == 1 && whole_.rows * whole_.columns > 0 ? &whole_ : nullptr;
  }

  /// Calls `work(tile, part)` on tiles that cover the tensor. Each part's tiles come in order, on one thread.
  template <class Work>
  void run(const Work& work) const {
    if (whole_.rows * whole_.columns == 0) return;
    if (single_tile() != nullptr) return work(whole_, Index{0});
    split_.run([&](Index first, Index last, Index part) {
      while (first < last) work(next_tile(first, last), part);
    });
  }

 private:
  static constexpr Index column_block = 64;  // a single row is split at multiples of this

  bool single_row() const { return outer_.empty() && whole_.rows == 1; }

  /// The largest tile that starts at row or column block `first` and ends by `last`. Advances `first` past it.
  Tile next_tile(Index& first, Index last) const;

  Tile whole_;
  Shape outer_;
  std::array<Dims, most_operands> outer_strides_;
  Split split_;
};

/// A kernel that writes each element of a tile of its only output from up to three inputs.
using TileFunction = void (*)(const Tile& tile, const void* const* inputs, void* output);

Kernel tiled_kernel(const Tiling& tiling, TileFunction function);

}  // namespace cotan::cpu
