#include <bit>
#include <cmath>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/math/dtypes.hpp>
#include <cotan/run/cpu/indexing.hpp>
#include <cotan/run/cpu/nest.hpp>
#include <numeric>

namespace cotan::cpu {
namespace {

template <class T>
void write_run(const T* from, Index count, T* to, Index step, bool add) {
  if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, Index>) {
    if (add) {
      for (Index i = 0; i < count; ++i) to[i * step] = detail_::plus(to[i * step], from[i]);
      return;
    }
  }
  for (Index i = 0; i < count; ++i) to[i * step] = from[i];
}

void check_indices(const detail_::Lookup& lookup, const Index* indices) {
  for (const Index index : std::span(indices, lookup.count)) {
    if (index < lookup.lowest || index >= lookup.size) fail(detail_::bad_index(index, lookup.size));
  }
}

struct ListedRow {
  Index row;
  Index place;  // in the list
};

/// A stable radix sort, which unlike std::stable_sort allocates nothing. Returns which of the two arrays has the
/// result.
ListedRow* sort_rows(ListedRow* rows, ListedRow* spare, Index count, Index end) {
  constexpr int digit_bits = 9;
  for (int shift = 0; shift < 63 && (end - 1) >> shift > 0; shift += digit_bits) {
    const auto digit = [=](const ListedRow& entry) { return entry.row >> shift & ((1 << digit_bits) - 1); };
    std::array<Index, 1 << digit_bits> starts{};
    for (const ListedRow& entry : std::span(rows, count)) ++starts[digit(entry)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), Index{0});
    for (const ListedRow& entry : std::span(rows, count)) spare[starts[digit(entry)]++] = entry;
    std::swap(rows, spare);
  }
  return rows;
}

/// Some indices in one of the `outer` blocks of a gather or a scatter.
template <class T>
void look_up(const detail_::Lookup lookup, Index block, const Index* indices, Index first, Index last, const T* from,
             T* to) {
  constexpr Index ahead = 8;
  const auto in_table = [&](Index i) {
    return (block * lookup.size + indices[i] + (indices[i] < 0 ? lookup.size : 0)) * lookup.inner;
  };
  const bool scatter = lookup.scatter;
  if (lookup.inner == 1) {
    const auto move = [&](Index in_list, Index place) {
      scatter ? write_run(from + in_list, 1, to + place, 1, true) : void(to[in_list] = from[place]);
    };
    for (Index i = first; i < last; ++i) move(block * lookup.count + i, in_table(i));
    return;
  }
  for (Index i = first; i < last; ++i) {
    if (i + ahead < last) __builtin_prefetch((scatter ? to : from) + in_table(i + ahead));
    const Index in_list = (block * lookup.count + i) * lookup.inner;
    write_run(from + (scatter ? in_list : in_table(i)), lookup.inner, to + (scatter ? in_table(i) : in_list), 1,
              scatter);
  }
}

/// The larger the number, the lower its rank. NaN comes first.
template <class T>
Index rank_of(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto size = std::bit_cast<Index>(std::abs(double{x}));
    return std::isnan(x) ? std::numeric_limits<Index>::min() : (x < 0 ? size : -size);
  } else {
    return ~Index{x};
  }
}

struct Ranked {
  Index rank, position;

  bool operator<(const Ranked& other) const {
    return rank != other.rank ? rank < other.rank : position < other.position;
  }
};

/// As std::partial_sort, which is slow unless it keeps very few.
void sort_first(Ranked* first, Ranked* middle, Ranked* last) {
  if (middle - first <= 8) return std::partial_sort(first, middle, last);
  std::nth_element(first, middle, last);
  std::sort(first, middle);
}

template <class T>
Index list_all(const T* /*row*/, Index size, Index /*k*/, Index* positions) {
  std::iota(positions, positions + size, 0);
  return size;
}

template <class T>
using RunningTotal = std::conditional_t<std::is_integral_v<T>, Index, double>;

template <class T>
void accumulate_rows(const T* x, T* y, Index rows, Index columns, Index row_step, RunningTotal<T>* totals) {
  const auto add = [&](Index i, RunningTotal<T>& total) {
    total = detail_::plus<RunningTotal<T>>(total, x[i]);
    y[i] = convert<T>(total);
  };
  if (columns < 4) {  // a total in memory would wait for its own store
    for (Index i = 0; i < columns; ++i) {
      RunningTotal<T> total = 0;
      for (Index row = 0; row < rows; ++row) add(row * row_step + i, total);
    }
    return;
  }
  std::fill_n(totals, columns, 0);
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; ++i) add(row * row_step + i, totals[i]);
  }
}

}  // namespace

Kernel prepare_insert_slices(const Preparation& node, const std::vector<detail_::Region>& regions,
                             std::optional<double> fill, bool add) {
  const Type& whole = node.outputs[0];
  std::vector<LoopNest> nests;
  for (const Type& piece : node.inputs) {
    const auto [first, strides] = regions[nests.size()].locate(whole.shape);
    nests.emplace_back(detail_::Access(piece.shape, strides, first), node.device);
  }
  return on_dtype(whole.dtype, [&]<class T>(T) -> Kernel {
    return [=, size = whole.size()](const Call& call) {
      if (fill) std::fill_n(call.out<T>(), size, convert<T>(*fill));
      for (Index piece = 0; piece < std::ssize(nests); ++piece) {
        nests[piece].run([&](const Rectangle& rectangle, Index) {
          const Walk walk = nests[piece].walk(0, rectangle);
          for (Index row = 0; row < rectangle.rows; ++row) {
            write_run(call.in<T>(piece) + rectangle.start + row * rectangle.columns, rectangle.columns,
                      call.out<T>() + walk.start + row * walk.row_step, walk.column_step, add);
          }
        });
      }
    };
  });
}

Kernel prepare_gather(const Preparation& node, const detail_::Lookup& lookup) {
  const bool by_index = lookup.outer == 1 && !lookup.scatter;
  const Split split(by_index ? lookup.count : lookup.outer,
                    lookup.outer * lookup.count * lookup.inner / elements_per_thread, node.device);
  return on_dtype(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=](const Call& call) {
      const auto* indices = call.in<Index>(1);
      check_indices(lookup, indices);
      if (lookup.scatter) std::fill_n(call.out<T>(), lookup.outer * lookup.size * lookup.inner, T{});
      split.run([&](Index first, Index last, Index) {
        if (by_index) return look_up(lookup, 0, indices, first, last, call.in<T>(0), call.out<T>());
        for (Index block = first; block < last; ++block)
          look_up(lookup, block, indices, 0, lookup.count, call.in<T>(0), call.out<T>());
      });
    };
  });
}

Kernel prepare_interpolation(const Preparation& node, const detail_::Lookup& lookup) {
  const Index taps = node.inputs[1].shape[0];
  const Split split(lookup.outer, lookup.outer * lookup.count * lookup.inner / elements_per_thread, node.device);
  const Index from_size = (lookup.scatter ? lookup.count : lookup.size) * lookup.inner;
  const Index to_size = (lookup.scatter ? lookup.size : lookup.count) * lookup.inner;
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, function = on_isa(node.device.isa, [](auto isa) { return &interpolate<isa, T>; })](const Call& call) {
      for (Index tap = 0; tap < taps; ++tap) check_indices(lookup, call.in<Index>(1) + tap * lookup.count);
      const Interpolating<T> all{lookup, taps, call.in<Index>(1), call.in<T>(2)};
      split.run([&](Index first, Index last, Index) {
        for (Index block = first; block < last; ++block)
          function(all, call.in<T>(0) + block * from_size, call.out<T>() + block * to_size);
      });
    };
  });
}

Kernel prepare_sum_rows(Preparation& node, const detail_::Lookup& lookup) {
  const Index count = lookup.count;
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, inner = lookup.inner, scratch = node.reserve<ListedRow>(2 * count)](const Call& call) {
      const auto* indices = call.in<Index>(1);
      check_indices(lookup, indices);
      auto* list = call.scratch<ListedRow>(scratch);
      for (Index i = 0; i < count; ++i) list[i] = {indices[i] + (indices[i] < 0 ? lookup.size : 0), i};

      auto* rows = call.out<Index>(1);
      Index found = 0;
      for (const auto [row, place] : std::span(sort_rows(list, list + count, count, lookup.size), count)) {
        const bool again = found > 0 && rows[found - 1] == row;
        if (!again) rows[found++] = row;
        write_run(call.in<T>(0) + place * inner, inner, call.out<T>() + (found - 1) * inner, 1, again);
      }
      std::fill(rows + found, rows + count, lookup.size);
      std::fill(call.out<T>() + found * inner, call.out<T>() + count * inner, T{0});
    };
  });
}

Kernel prepare_top_positions(Preparation& node, Index k) {
  const Index size = node.inputs[0].shape.back();
  const Split rows(k == 0 ? 0 : node.outputs[0].size() / k, node.inputs[0].size() / elements_per_thread, node.device);
  return on_computed_dtype(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    Index (*list)(const T*, Index, Index, Index*) = list_all<T>;
    if constexpr (std::is_floating_point_v<T>) {
      if (size >= 8 * k) list = on_isa(node.device.isa, [](auto isa) { return &top_candidates<isa, T>; });
    }
    const Index pitch = detail_::round_up(size, detail_::cache_line);
    return [=, listed = node.reserve<Index>(rows.parts() * pitch),
            ranked = node.reserve<Ranked>(rows.parts() * pitch)](const Call& call) {
      rows.run([&](Index first, Index last, Index part) {
        Index* positions = call.scratch<Index>(listed) + part * pitch;
        Ranked* order = call.scratch<Ranked>(ranked) + part * pitch;
        for (Index row = first; row < last; ++row) {
          const T* x = call.in<T>(0) + row * size;
          Ranked* end = std::transform(positions, positions + list(x, size, k, positions), order, [x](Index i) {
            return Ranked{rank_of(x[i]), i};
          });
          sort_first(order, order + k, end);
          std::transform(order, order + k, call.out<Index>() + row * k, [](Ranked one) { return one.position; });
        }
      });
    };
  });
}

Kernel prepare_cumsum(Preparation& node, Index axis, bool backwards) {
  const Type& type = node.inputs[0];
  const Index steps = type.shape[axis];
  const Index inner = strides_of(type.shape)[axis];
  const Split blocks(type.size() == 0 ? 0 : type.size() / (steps * inner), type.size() / elements_per_thread,
                     node.device);
  node.in_place = 1;
  return on_computed_dtype(type.dtype, [&]<class T>(T) -> Kernel {
    const Index pitch = detail_::round_up(inner, detail_::cache_line);
    return [=, scratch = node.reserve<RunningTotal<T>>(blocks.parts() * pitch)](const Call& call) {
      blocks.run([&](Index first, Index last, Index part) {
        for (Index block = first; block < last; ++block) {
          const Index start = (block * steps + (backwards ? steps - 1 : 0)) * inner;
          accumulate_rows(call.in<T>(0) + start, call.out<T>() + start, steps, inner, backwards ? -inner : inner,
                          call.scratch<RunningTotal<T>>(scratch) + part * pitch);
        }
      });
    };
  });
}

}  // namespace cotan::cpu
