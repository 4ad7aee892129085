// The register-blocked product behind matrix products and convolutions.
#pragma once

#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/math/tile.hpp>
#include <cotan/run/cpu/matmul.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see vector.hpp

template <class T>
inline constexpr Index pitch = panel_columns(this_isa, sizeof(T));
template <class T>
inline constexpr int most_vectors = pitch<T> / width<T>;

template <class T>
constexpr Index whole_vectors(Index count) {
  return (count + width<T> - 1) / width<T> * width<T>;
}

/// Which of a's elements are known to be neighbours: those of a block's rows, or of four steps of the depth. With a
/// single vector of columns, each multiply-add of AVX-512 reads its own element of a. Intel's processors take it as one
/// operation only if the address is a register plus a constant.
enum class Adjacent : std::uint8_t { none, rows, depth };

template <class T, int Rows, int Vectors, int Chains>
struct Registers {
  Registers() {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors * Chains; ++i) sums[i] = Vector<T>(0);
  }

  static constexpr int vectors = Vectors;
  static constexpr int chains = Chains;
  Vector<T> sums[Rows * Vectors * Chains];
};

template <class T, int Rows, int Vectors, int Chains = 1>
using Tile = functors::RegisterTile<Registers<T, Rows, Vectors, Chains>>;

/// Adds a step of the depth, or a run of four, to one row of a tile. The rows of b are whole vectors.
template <Reading How, int Run, class T>
void add_run(auto& tile, int row, const T* a, const T* b, Index b_row_step) {
#pragma GCC unroll 4
  for (int step = 0; step < Run; ++step) {
    const auto of_a = [&](int v) {
      if constexpr (How < Reading::lanewise) return Vector<T>(a[step]);
      return Whole<T>::load(How == Reading::lanewise ? a + v * width<T> : a);
    };
    tile.add_terms(row, step, of_a, [&](int v) { return Whole<T>::load(b + step * b_row_step + v * width<T>); });
  }
}

template <Reading How, int Rows, int Vectors, class T>
void write_block(const Product<T>& p, Index first_row, Tile<T, Rows, Vectors>& tile, auto last_lanes) {
  const auto for_each_sum = [&](const auto& visit) {
    const bool is_listed = How != Reading::strided && p.offsets.c_rows != nullptr;
    T* next = p.c + first_row * p.c_row_step;
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r, next = in_a_register(next + p.c_row_step)) {
      T* c = is_listed ? p.c + p.offsets.c_rows[first_row + r] : next;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors - 1; ++v) visit(tile.sums[r * Vectors + v], c + v * width<T>, Whole<T>());
      visit(tile.sums[(r + 1) * Vectors - 1], c + (Vectors - 1) * width<T>, last_lanes);
    }
  };
  if (p.accumulate) for_each_sum([](Vector<T>& sum, const T* c, auto lanes) { sum += lanes.load(c); });
  if (p.bias != nullptr) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const T* own = p.bias + v * width<T>;
      const Vector<T> bias = v < Vectors - 1 ? Whole<T>::load(own) : last_lanes.load(own);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) tile.sums[r * Vectors + v] += bias;
    }
  }
  if (p.rectified) {
#pragma GCC unroll 24
    for (Vector<T>& sum : tile.sums) sum = functors::Relu()(sum);
  }
  for_each_sum([](Vector<T> sum, T* c, auto lanes) { lanes.store(c, sum); });
}

/// With `ahead`, step k of the depth also prefetches the address `ahead(k)`.
template <Reading How, int Rows, int Vectors, Adjacent Known = Adjacent::none, class T>
void multiply_block(const Product<T>& p, Index first_row, const auto&... ahead) {
  constexpr int run = Known == Adjacent::depth ? 4 : 1;
  const T* a[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r)
    a[r] = p.a.data + (How == Reading::strided ? (first_row + r) * p.a.row_step : p.offsets.a_rows[first_row + r]);
  Tile<T, Rows, Vectors> tile;

  const T* b = p.b.data;
  for (Index k = 0; k < p.depth; k += run, b += run * p.b.row_step) {
    (__builtin_prefetch(ahead(k), /*rw=*/0, /*locality=*/2), ...);
    const Index at = How == Reading::strided ? k * p.a.column_step : p.offsets.a_columns[k];
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const T* from = Known == Adjacent::rows ? in_a_register(a[0] + at) + r : a[r] + at;
      if constexpr (Known == Adjacent::depth || How >= Reading::lanewise) from = in_a_register(from);
      add_run<How, run>(tile, r, from, b, p.b.row_step);
    }
  }

  const Index last_count = p.columns - (Vectors - 1) * width<T>;
  last_count < width<T> ? write_block<How, Rows, Vectors>(p, first_row, tile, Partial<T>{last_count})
                        : write_block<How, Rows, Vectors>(p, first_row, tile, Whole<T>());
}

/// Whether each `run` of so many offsets, or else of multiples of `step`, are neighbours.
template <Reading How>
bool is_in_runs(const Index* offsets, Index step, Index count, Index run) {
  if constexpr (How == Reading::strided) return step == 1;
  Index misfits = 0;
  for (Index i = 1; i < count; ++i) misfits |= i % run == 0 ? 0 : offsets[i] - offsets[i - 1] - 1;
  return misfits == 0;
}

/// A product that is one panel wide and deep.
template <Reading How, int Vectors, class T>
[[gnu::flatten, gnu::noinline]] void multiply_panel(const Product<T>& given) {
  if constexpr (Vectors > 1) {
    if (given.columns <= (Vectors - 1) * width<T>) return multiply_panel<How, Vectors - 1>(given);
  }
  constexpr int block_rows = functors::tile_rows(Vectors, 8 * most_vectors<T>);
  const Product<T> p = given;  // which no store can change
  Index row = 0;
  if constexpr (this_isa == Isa::avx512 && Vectors == 1 && How < Reading::lanewise) {
    if (p.depth % 4 == 0 && is_in_runs<How>(p.offsets.a_columns, p.a.column_step, p.depth, 4)) {
      for (; row + 8 <= p.rows; row += 8) multiply_block<How, 8, 1, Adjacent::depth>(p, row);
    } else if (is_in_runs<How>(p.offsets.a_rows, p.a.row_step, p.rows, 8)) {
      for (; row + 8 <= p.rows; row += 8) multiply_block<How, 8, 1, Adjacent::rows>(p, row);
    }
  }
  // A block of one or two rows waits for its own sums. So four and three are faster than six and one.
  const auto is_left = [&](Index rows) { return p.rows - row == rows; };
  for (; row + block_rows <= p.rows && (block_rows == 8 || (!is_left(7) && !is_left(8))); row += block_rows)
    multiply_block<How, block_rows, Vectors>(p, row);
  for (; row + 4 <= p.rows && !is_left(5); row += 4) multiply_block<How, 4, Vectors>(p, row);
  for (; row + 3 <= p.rows; row += 3) multiply_block<How, 3, Vectors>(p, row);
  if (is_left(2)) multiply_block<How, 2, Vectors>(p, row);
  if (is_left(1)) multiply_block<How, 1, Vectors>(p, row);
}

/// The same for a full panel of a product that exceeds the cache. A panel takes only a few lines from each row of b and
/// c, which the processor does not foresee. So each block fetches its part of c, and the first ones also a line of
/// `next_panel` at each step. That is in b as it was given, or null.
template <class T>
[[gnu::flatten, gnu::noinline]] void multiply_prefetching(Product<T> p, const T* next_panel, Index b_row_step) {
  constexpr std::size_t line = smaller(pitch<T>, detail_::cache_line / sizeof(T));
  constexpr std::size_t lines = pitch<T> / line;  // in a row of a panel
  const auto end_of_line = [](const T* rows, Index row_step, std::size_t i) {
    return rows + i / lines * row_step + i % lines * line + line - 1;
  };
  // Where there are blocks enough, two steps share a line, which is a pace that memory keeps up with.
  const int halved = p.rows >= 12 * Index{lines} ? 1 : 0;
  const std::size_t fetching_blocks = next_panel == nullptr ? 0 : lines << halved;
  for (std::size_t block = 0; p.rows >= 6 && p.rows != 8; ++block) {  // eight rows are two blocks of four
#pragma GCC unroll 24
    for (std::size_t i = 0; i < 6 * lines; ++i) __builtin_prefetch(end_of_line(p.c, p.c_row_step, i));
    const auto ahead = [&](Index k) { return end_of_line(next_panel, b_row_step, (block * p.depth + k) >> halved); };
    block < fetching_blocks ? multiply_block<Reading::strided, 6, most_vectors<T>>(p, 0, ahead)
                            : multiply_block<Reading::strided, 6, most_vectors<T>>(p, 0);
    p.rows -= 6;
    p.a.data += 6 * p.a.row_step;
    p.c += 6 * p.c_row_step;
  }
  multiply_panel<Reading::strided, most_vectors<T>>(p);
}

/// Multiplies `part`, which is the panel of `whole` at this step of the depth and this column.
template <Reading How, class T>
void multiply_part(const Product<T>& whole, const Product<T>& part, Index k, Index column) {
  if constexpr (How == Reading::strided) {
    const bool is_large = whole.columns > pitch<T> && exceeds_cache<T>(whole.rows + whole.depth, whole.columns);
    if (is_large && part.columns == pitch<T>) {
      const bool has_next = whole.b.column_step == 1 && column + 2 * pitch<T> <= whole.columns;
      const T* next_panel = has_next ? whole.b.data + k * whole.b.row_step + column + pitch<T> : nullptr;
      return multiply_prefetching(part, next_panel, whole.b.row_step);
    }
  }
  multiply_panel<How, most_vectors<T>>(part);
}

template <Reading How, class T>
Index depth_of_panels(const Product<T>& p) {
  if (How == Reading::planar) return 96;  // with a whole vector for each weight, no more fit in the first-level cache
  // In a gradient of weights, each step of the depth takes a new line of a. Those must last until the next block.
  // Of a convolution's products, that is the one without a table for c.
  const bool is_transposed = How == Reading::strided ? p.a.row_step == 1 : p.offsets.c_rows == nullptr;
  if (is_transposed && p.rows >= 256 && p.rows * p.columns <= 1 << 17) return 64;
  // With few rows, packing a b that comes from memory is much of the work, and is faster if the panel fits in L1.
  const bool streams_b = How == Reading::strided && p.b.column_step == 1 && exceeds_cache<T>(p.depth, p.columns);
  return streams_b && p.rows <= 96 ? 128 : panel_depth;
}

template <Reading How, class T>
void multiply_panels(const Product<T>& whole, T* panel) {
  static_assert(pitch<T> * sizeof(T) <= panel_row_bytes);
  // Rows of b are read where they are if they serve one block, or are too short to fight over the sets of the cache.
  const bool in_place =
      whole.b.column_step == 1 && (whole.rows <= 6 || whole.b.row_step <= pitch<T> ||
                                   whole.b.row_step * smaller(whole.depth, panel_depth) * Index{sizeof(T)} <= 32 << 10);
  const Index deepest = depth_of_panels<How>(whole);
  Product<T> part = whole;
  for (Index k = 0; k < whole.depth; k += part.depth) {
    const Index left = whole.depth - k;  // the last two panels are about as deep
    part.depth = left <= deepest ? left : smaller(deepest, (left + 31) / 32 * 16);
    part.accumulate = whole.accumulate || k > 0;
    part.rectified = whole.rectified && part.depth == left;
    if constexpr (How == Reading::strided) {
      part.a.data = whole.a.data + k * whole.a.column_step;
    } else {
      part.offsets.a_columns = whole.offsets.a_columns + k;
    }
    for (Index column = 0; column < whole.columns; column += pitch<T>) {
      part.columns = smaller(pitch<T>, whole.columns - column);
      part.c = whole.c;
      part.bias = part.depth == left ? whole.bias : nullptr;
      part.skip_columns(column);
      if constexpr (How == Reading::lanewise) part.a.data = whole.a.data + column;
      part.b = {whole.b.data + k * whole.b.row_step + column * whole.b.column_step, whole.b.row_step,
                whole.b.column_step};
      if (!whole.packed && (!in_place || part.columns % width<T> != 0)) {
        pack<this_isa>(part.b, part.depth, part.columns, panel, whole_vectors<T>(part.columns));
        part.b = {panel, whole_vectors<T>(part.columns), 1};
      }
      multiply_part<How>(whole, part, k, column);
    }
  }
}

}  // namespace
}  // namespace cotan::cpu
