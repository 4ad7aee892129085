// The transforms of Winograd's F(4x4, 3x3). A 6x6 square of the source d and a 3x3 filter g give a 4x4 square
//   y = A' [(G g G') * (B' d B)] A,
// where * multiplies the values at each of 36 points. That is 36 products where the definition has 144.
//
// Its rounding error is relative to the largest values at the points, so one huge pixel or one NaN spoils the results
// of a whole square, also those whose windows do not hold it. The kernels notice that, and then use the direct method.
#pragma once

#include <cotan/engine/shape.hpp>
#include <cotan/run/cpu/isa.hpp>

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

  /// What those two gave must stand clear of the rounding error. This lists the pixels that do not, 16 numbers to a
  /// square, and returns their count.
  Index (*find_lost_pixels)(const Squares& squares, Points points, const float* from, const float* to, Index* lost);
  bool (*is_filter_gradient_sound)(const Squares& filters, Points points, const float* from, const float* to);
};

template <Isa>
WinogradTransforms winograd_transforms();

}  // namespace cotan::cpu
