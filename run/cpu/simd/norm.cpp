// A rectangle's channels either run along its columns (channels-last data), or each row lies in one channel
// (channels-first data). Each pass is written once, and `reduce` and `transform` run it either way.
#include <cotan/run/cpu/norm.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

using Wide = Vector<double>;

/// Stands in for `lanes` where a per-channel value is a single number.
struct Single {
  template <class T>
  static double load(const T* from) {
    return *from;
  }
  static void store(double* to, double value) { *to = value; }
};

// A reduction goes block by block. `centre` gives the value that x is measured from in this block, `add` adds one
// vector of elements to two sums, and `finish` folds the block's sums into the channel's totals.

/// Welford's method, a block at a time: deviations are taken from the mean so far, or else from the first element.
template <class T>
struct Moments {
  const T* x;
  Totals totals;

  auto centre(Index element, Index c, auto lanes) const {
    return totals.count[c] == 0 ? lanes.load(x + element) : lanes.load(totals.first + c);
  }
  void add(Index i, auto lanes, Wide centre, Wide& first, Wide& second) const {
    const Wide deviation = lanes.load(x + i, centre) - centre;
    first += deviation;
    second = xsimd::fma(deviation, deviation, second);
  }
  template <class V>
  void finish(Index c, auto lanes, double count, V centre, V first, V second) const {
    const double total = totals.count[c] + count;  // the same in all lanes
    const V move = first * V(1 / total);
    lanes.store(totals.count + c, V(total));
    lanes.store(totals.first + c, centre + move);
    lanes.store(totals.second + c, lanes.load(totals.second + c) + (second - first * move));
  }
};

template <class T>
struct Sums {
  const T* g;
  const T* x;
  const double* centres;
  Totals totals;

  auto centre(Index /*element*/, Index c, auto lanes) const { return lanes.load(centres + c); }
  void add(Index i, auto lanes, Wide centre, Wide& first, Wide& second) const {
    const Wide gradient = lanes.load(g + i, Wide(0));
    first += gradient;
    second = xsimd::fma(gradient, lanes.load(x + i, centre) - centre, second);
  }
  template <class V>
  void finish(Index c, auto lanes, double /*count*/, V /*centre*/, V first, V second) const {
    lanes.store(totals.first + c, lanes.load(totals.first + c) + first);
    lanes.store(totals.second + c, lanes.load(totals.second + c) + second);
  }
};

/// Reduces `rows` rows of `Count` neighbouring vectors, which start at element `start` and channel `channel`.
template <int Count>
void reduce_strip(const auto& pass, auto lanes, Index start, Index channel, Index rows, Index pitch) {
  constexpr Index step = width<double>;
  Wide centre[Count];
  Wide first[Count];
  Wide second[Count];
  for (int k = 0; k < Count; ++k) {
    centre[k] = pass.centre(start + k * step, channel + k * step, lanes);
    first[k] = second[k] = Wide(0);
  }
  for (Index row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (int k = 0; k < Count; ++k) pass.add(start + row * pitch + k * step, lanes, centre[k], first[k], second[k]);
  }
  for (int k = 0; k < Count; ++k) {
    pass.finish(channel + k * step, lanes, static_cast<double>(rows), centre[k], first[k], second[k]);
  }
}

/// Reduces `count` consecutive elements of one channel.
void reduce_run(const auto& pass, Index start, Index channel, Index count) {
  constexpr Index step = width<double>;
  constexpr int chains = 4;  // independent sums, which hide the latency of adding
  const double centre = pass.centre(start, channel, Single());
  Wide first[chains];
  Wide second[chains];
  for (int k = 0; k < chains; ++k) first[k] = second[k] = Wide(0);
  Index i = start;
  for (; i + chains * step <= start + count; i += chains * step) {
#pragma GCC unroll 4
    for (int k = 0; k < chains; ++k) pass.add(i + k * step, Whole<double>(), Wide(centre), first[k], second[k]);
  }
  sweep<double>(i, start + count,
                [&](Index at, auto lanes) { pass.add(at, lanes, Wide(centre), first[0], second[0]); });
  pass.finish(channel, Single(), static_cast<double>(count), centre,
              sum_of_lanes((first[0] + first[1]) + (first[2] + first[3])),
              sum_of_lanes((second[0] + second[1]) + (second[2] + second[3])));
}

[[gnu::flatten]] void reduce(const Rectangle& rectangle, Walk walk, const auto& pass) {
  const Index columns = rectangle.columns;
  if (walk.column_step == 0) {
    constexpr Index longest_run = 2048;
    for (Index row = 0; row < rectangle.rows; ++row) {
      for (Index i = 0; i < columns; i += longest_run) {
        reduce_run(pass, rectangle.start + row * columns + i, walk.start + row * walk.row_step,
                   smaller(longest_run, columns - i));
      }
    }
    return;
  }
  constexpr Index block_rows = 32;
  constexpr int strip = 4;
  for (Index row = 0; row < rectangle.rows; row += block_rows) {
    const Index rows = smaller(block_rows, rectangle.rows - row);
    const Index start = rectangle.start + row * columns;
    Index i = 0;
    for (; i + strip * width<double> <= columns; i += strip * width<double>) {
      reduce_strip<strip>(pass, Whole<double>(), start + i, walk.start + i, rows, columns);
    }
    for (; i + 2 * width<double> <= columns; i += 2 * width<double>) {
      reduce_strip<2>(pass, Whole<double>(), start + i, walk.start + i, rows, columns);
    }
    sweep<double>(i, columns, [&](Index at, auto lanes) {
      reduce_strip<1>(pass, lanes, start + at, walk.start + at, rows, columns);
    });
  }
}

template <bool WithG, class Lanes, class T>
[[gnu::flatten]] void transform_with(const Rectangle& rectangle, Walk walk, const T* g, const T* x, Rounded<T> k,
                                     T* out) {
  using V = Vector<T>;
  struct Constants {
    V g_scale, g_centre, scale, centre, shift;
  };
  const auto constants = [=](const auto& load) {
    return Constants{WithG ? load(k.g_scale) : V(0), WithG ? load(k.g_centre) : V(0), load(k.scale), load(k.centre),
                     load(k.shift)};
  };
  const auto write = [=](Index i, auto lanes, const Constants& own) {
    V value = xsimd::fma(own.scale, lanes.load(x + i) - own.centre, own.shift);
    if constexpr (WithG) value = xsimd::fma(own.g_scale, lanes.load(g + i) - own.g_centre, value);
    lanes.store(out + i, value);
  };
  const Index columns = rectangle.columns;
  for (Index row = 0, rows = rectangle.rows, start = rectangle.start; row < rows; ++row, start += columns) {
    const Index c = walk.start + row * walk.row_step;
    if (walk.column_step == 0) {
      const Constants own = constants([&](const T* all) { return V(all[c]); });
      sweep<T, Lanes>(start, start + columns, [&](Index i, auto lanes) { write(i, lanes, own); });
    } else {
      sweep<T, Lanes>(0, columns, [&](Index i, auto lanes) {
        write(start + i, lanes, constants([&](const T* all) { return lanes.load(all + c + i); }));
      });
    }
  }
}

template <bool WithG, class T>
void transform(const Rectangle& rectangle, Walk walk, const T* g, const T* x, Rounded<T> k, T* out) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(out + rectangle.start) % sizeof(Vector<T>) == 0 &&
                       rectangle.columns % width<T> == 0;
  if (!k.past_cache || !aligned || out == x || out == g)
    return transform_with<WithG, Whole<T>>(rectangle, walk, g, x, k, out);
  transform_with<WithG, Streamed<T>>(rectangle, walk, g, x, k, out);
  Streamed<T>::finish();
}

}  // namespace

template <Isa, class T>
PassFunctions<T> pass_functions() {
  return {
      .moments =
          [](const Rectangle& rectangle, Walk walk, const T* x, Totals totals) {
            reduce(rectangle, walk, Moments<T>{x, totals});
          },
      .sums =
          [](const Rectangle& rectangle, Walk walk, const T* g, const T* x, const double* centre, Totals totals) {
            reduce(rectangle, walk, Sums<T>{g, x, centre, totals});
          },
      .affine = [](const Rectangle& rectangle, Walk walk, const T* x, Rounded<T> k,
                   T* y) { transform<false, T>(rectangle, walk, nullptr, x, k, y); },
      .combine = transform<true, T>,
  };
}

template PassFunctions<float> pass_functions<this_isa, float>();
template PassFunctions<double> pass_functions<this_isa, double>();

}  // namespace cotan::cpu
