// One loop nest for the kernels that walk a dense tensor beside a strided or broadcast one, as the passes of a norm do.
// The last two of the merged axes form a tile, and a kernel is just a function of a tile. So it works for any shape.
#pragma once

#include <cotan/ops/math/loop.hpp>
#include <cotan/run/cpu/parallel.hpp>

namespace cotan::cpu {

/// Element (row, column) of a tile is at start + row * row_step + column * column_step in the other tensor.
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
  Walk walk;
};

class Tiling {
 public:
  Tiling(const detail::Access& other, const Device& device);

  Index parts() const { return split_.parts(); }

  /// Calls `work(tile, part)` on tiles that cover the tensor. Each part's tiles come in order, on one thread.
  template <class Work>
  void run(const Work& work) const {
    if (whole_.rows * whole_.columns == 0) return;
    if (outer_.empty() && parts() == 1) return work(whole_, Index{0});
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
  Dims outer_strides_;
  Split split_;
};

}  // namespace cotan::cpu
