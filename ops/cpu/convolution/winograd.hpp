// The transforms of Winograd's F(4x4, 3x3). A 6x6 square of the source d and a 3x3 filter g give a 4x4 square
//   y = A' [(G g G') * (B' d B)] A,
// where * multiplies the values at each of 36 points. That is 36 products where the definition has 144.
#pragma once

#include <cotan/engine/shape.hpp>
#include <cotan/ops/cpu/isa.hpp>

namespace cotan::cpu {

/// Some squares of channels-last pixels. A 4x4 square may hang over the `height` and the `width`.
struct Squares {
  struct Corner {
    Index offset, row, column;
  };

  const Corner* corners;
  Index count;
  Index channels;
  Index row_step, column_step;
  Index height = 0, width = 0;
};

/// For each of the 36 points, a matrix with a row for each square. The rows are whole vectors.
struct Points {
  Index point_step, row_step;
};

struct WinogradTransforms {
  using Transform = void (*)(const Squares& squares, Points points, const float* from, float* to);
  /// To the points, by B', G and A.
  Transform source, filters, result_gradient;
  /// From the points, by A' and G'.
  Transform result, filter_gradient;
};

template <Isa>
WinogradTransforms winograd_transforms();

}  // namespace cotan::cpu
