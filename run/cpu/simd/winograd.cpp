// The points are 0, ±a, ±b and infinity. With these a and b no coefficient is far from 1, which keeps the rounding
// error small, and all but G's are exact.
#include <cotan/run/cpu/convolution/winograd.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

using V = Vector<float>;

constexpr float a = 0.625F;
constexpr float b = 1.5F;
constexpr float aa = a * a;
constexpr float bb = b * b;
// One over the product of a point's distances to the other finite ones.
constexpr float weight_0 = 1 / (aa * bb);
constexpr float weight_a = 1 / (2 * aa * (aa - bb));
constexpr float weight_b = 1 / (2 * bb * (bb - aa));

/// x + factor * y
inline V plus(V x, float factor, V y) { return xsimd::fma(V(factor), y, x); }

/// The values of an even and an odd part at a point and at its negative.
inline void at_both_signs(V even, float point, V odd, V* values) {
  values[0] = plus(even, point, odd);
  values[1] = plus(even, -point, odd);
}

// Each matrix, on one line of a square.

struct BTransposed {
  static constexpr int from = 6, to = 6;
  static void apply(const V* d, V* v) {
    v[0] = plus(plus(d[4], -aa - bb, d[2]), aa * bb, d[0]);
    at_both_signs(plus(d[4], -bb, d[2]), a, plus(d[3], -bb, d[1]), v + 1);
    at_both_signs(plus(d[4], -aa, d[2]), b, plus(d[3], -aa, d[1]), v + 3);
    v[5] = plus(plus(d[5], -aa - bb, d[3]), aa * bb, d[1]);
  }
};

struct G {
  static constexpr int from = 3, to = 6;
  static void apply(const V* g, V* v) {
    v[0] = weight_0 * g[0];
    at_both_signs(weight_a * plus(g[0], aa, g[2]), weight_a * a, g[1], v + 1);
    at_both_signs(weight_b * plus(g[0], bb, g[2]), weight_b * b, g[1], v + 3);
    v[5] = g[2];
  }
};

struct A {
  static constexpr int from = 4, to = 6;
  static void apply(const V* y, V* v) {
    v[0] = y[0];
    at_both_signs(plus(y[0], aa, y[2]), a, plus(y[1], aa, y[3]), v + 1);
    at_both_signs(plus(y[0], bb, y[2]), b, plus(y[1], bb, y[3]), v + 3);
    v[5] = y[3];
  }
};

struct ATransposed {
  static constexpr int from = 6, to = 4;
  static void apply(const V* v, V* y) {
    y[0] = v[0] + (v[1] + v[2]) + (v[3] + v[4]);
    y[1] = plus(a * (v[1] - v[2]), b, v[3] - v[4]);
    y[2] = plus(aa * (v[1] + v[2]), bb, v[3] + v[4]);
    y[3] = plus(plus(v[5], aa * a, v[1] - v[2]), bb * b, v[3] - v[4]);
  }
};

struct GTransposed {
  static constexpr int from = 6, to = 3;
  static void apply(const V* v, V* g) {
    g[0] = plus(plus(weight_0 * v[0], weight_a, v[1] + v[2]), weight_b, v[3] + v[4]);
    g[1] = plus(weight_a * a * (v[1] - v[2]), weight_b * b, v[3] - v[4]);
    g[2] = plus(plus(v[5], weight_a * aa, v[1] + v[2]), weight_b * bb, v[3] + v[4]);
  }
};

/// Reads a square row by row, applies the matrix along both axes, and writes the result column by column.
template <class Matrix>
void on_both_axes(const auto& load, const auto& store) {
  V half[Matrix::from][Matrix::to];
  V line[Matrix::from];
#pragma GCC unroll 6
  for (int i = 0; i < Matrix::from; ++i) {
#pragma GCC unroll 6
    for (int j = 0; j < Matrix::from; ++j) line[j] = load(i, j);
    Matrix::apply(line, half[i]);
  }
#pragma GCC unroll 6
  for (int i = 0; i < Matrix::to; ++i) {
    V done[Matrix::to];
#pragma GCC unroll 6
    for (int j = 0; j < Matrix::from; ++j) line[j] = half[j][i];
    Matrix::apply(line, done);
#pragma GCC unroll 6
    for (int j = 0; j < Matrix::to; ++j) store(i, j, done[j]);
  }
}

/// Returns the address, and moves it on.
template <class T>
T* advance(T*& address, Index step) {
  T* before = address;
  address = in_a_register(address + step);
  return before;
}

/// Goes through the pixels of a square, row by row.
template <int Side, class T>
struct SquareWalk {
  /// Calls `use(address)` unless the pixel hangs over the edge.
  void visit(int row, int column, const auto& use) {
    T* pixel =
        advance(next, column < Side - 1 ? squares.column_step : squares.row_step - (Side - 1) * squares.column_step);
    if (Side != 4 || (row < squares.height - corner.row && column < squares.width - corner.column)) use(pixel);
  }

  const Squares& squares;
  Squares::Corner corner;
  T* next;
};

/// Calls `body(squares, i, channel, lanes)` with a copy of the squares, which no store can change.
void for_each_vector(const Squares& given, const auto& body) {
  const Squares squares = given;
  for (Index i = 0; i < squares.count; ++i)
    sweep<float>(0, squares.channels, [&](Index channel, auto lanes) { body(squares, i, channel, lanes); });
}

template <class Matrix>
[[gnu::flatten]] void to_points(const Squares& given, Points points, const float* from, float* to) {
  for_each_vector(given, [&](const Squares& squares, Index i, Index channel, auto lanes) {
    SquareWalk<Matrix::from, const float> walk{squares, squares.corners[i], from + squares.corners[i].offset + channel};
    float* point = to + i * points.row_step + channel;
    const auto load = [&](int row, int column) {
      V value(0);
      walk.visit(row, column, [&](const float* pixel) { value = lanes.load(pixel); });
      return value;
    };
    on_both_axes<Matrix>(load,
                         [&](int, int, V value) { Whole<float>::store(advance(point, points.point_step), value); });
  });
}

template <class Matrix>
[[gnu::flatten]] void from_points(const Squares& given, Points points, const float* from, float* to) {
  for_each_vector(given, [&](const Squares& squares, Index i, Index channel, auto lanes) {
    float* corner = to + squares.corners[i].offset + channel;
    SquareWalk<Matrix::to, float> walk{squares, squares.corners[i], corner};
    const float* point = from + i * points.row_step + channel;
    const auto store = [&](int row, int column, V value) {
      walk.visit(row, column, [&](float* pixel) { lanes.store(pixel, value); });
    };
    on_both_axes<Matrix>([&](int, int) { return Whole<float>::load(advance(point, points.point_step)); }, store);
  });
}

/// For each channel, the size that a result must reach for the rounding error to be about 1e-4 of it. Five points are
/// enough to see every pixel that adds to more than one result.
V least_sound_size(const float* row, Points points, auto lanes) {
  const auto at = [&](Index point) { return abs(lanes.load(row + point * points.point_step)); };
  return ((at(1) + at(6)) + (at(11) + at(31)) + at(7)) * 0x1p-9F;
}

/// The largest of those sizes for some squares. It is NaN if nothing can be trusted.
float largest_size(const float* row, Index squares, Index channels, Points points) {
  V largest(0);
  V total(0);  // since a maximum loses NaN
  for (; squares > 0; --squares, row += points.row_step) {
    sweep<float>(0, channels, [&](Index channel, auto lanes) {
      const V size = least_sound_size(row + channel, points, lanes);
      largest = max(largest, size);
      total += size;
    });
  }
  return all(total < V(1e33F)) ? fold_lanes<float>(largest, [](V x, V y) { return max(x, y); }) : __builtin_nanf("");
}

/// Any channel can be small by chance. But a window misses the square's large values if no channel reaches the largest
/// size, or if most do not reach their own. `size_of(channel, lanes)` gives the results' sizes.
bool is_sound(const float* row, Points points, Index channels, float largest, const auto& size_of) {
  bool reaches = false;
  Index short_of_own = 0;
  sweep<float>(0, channels, [&](Index channel, auto lanes) {
    const V size = size_of(channel, lanes);
    reaches = reaches || any(size >= V(largest));
    short_of_own += count_true(size < least_sound_size(row + channel, points, lanes));
  });
  return reaches && 2 * short_of_own <= channels;
}

[[gnu::flatten]] Index find_lost_pixels(const Squares& given, Points points, const float* from, const float* to,
                                        Index* lost) {
  const Squares squares = given;
  Index count = 0;
  for (Index i = 0; i < squares.count; ++i, from += points.row_step) {
    const float largest = largest_size(from, 1, squares.channels, points);
    const Squares::Corner corner = squares.corners[i];
    const Index rows = smaller(4, squares.height - corner.row);
    const Index columns = smaller(4, squares.width - corner.column);
    const auto size_at = [&](Index row, Index column, Index channel, auto lanes) {
      return abs(lanes.load(to + corner.offset + row * squares.row_step + column * squares.column_step + channel));
    };
    // Usually the least of all pixels is sound, in the first channels alone.
    const auto least_of_all = [&](Index channel, auto lanes) {
      V least = size_at(0, 0, channel, lanes);
      for (Index row = 0; row < rows; ++row) {
        const auto at = [&](Index column) { return size_at(row, smaller(column, columns - 1), channel, lanes); };
        least = min(least, min(min(at(0), at(1)), min(at(2), at(3))));
      }
      return least;
    };
    if (is_sound(from, points, smaller(squares.channels, 16), largest, least_of_all)) continue;
    for (Index k = 0; k < 4 * rows; ++k) {
      const auto own = [&](Index channel, auto lanes) { return size_at(k / 4, k % 4, channel, lanes); };
      if (k % 4 < columns && !is_sound(from, points, squares.channels, largest, own)) lost[count++] = 16 * i + k;
    }
  }
  return count;
}

// Beside a huge pixel at the edge, a third of a filter's taps are lost. By chance it is one in sixty.
[[gnu::flatten]] bool is_filter_gradient_sound(const Squares& filters, Points points, const float* from,
                                               const float* to) {
  const float largest = largest_size(from, filters.count, filters.channels, points);
  Index large = 0;
  Index lost = 0;
  for (Index i = 0; i < filters.count; ++i) {
    sweep<float>(0, filters.channels, [&](Index channel, auto lanes) {
      const V own = least_sound_size(from + i * points.row_step + channel, points, lanes);
      const auto is_large = own > V(largest / 16);
      large += count_true(is_large);
      for (Index tap = 0; tap < 9; ++tap)
        lost += count_true(is_large &&
                           abs(lanes.load(to + filters.corners[i].offset + tap * filters.column_step + channel)) < own);
    });
  }
  return largest >= 0 && lost <= large;
}

}  // namespace

template <Isa>
WinogradTransforms winograd_transforms() {
  return {to_points<BTransposed>,
          to_points<G>,
          to_points<A>,
          from_points<ATransposed>,
          from_points<GTransposed>,
          find_lost_pixels,
          is_filter_gradient_sound};
}

template WinogradTransforms winograd_transforms<this_isa>();

}  // namespace cotan::cpu
