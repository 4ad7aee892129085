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
      for (Index i = 0; i < count; ++i) to[i * step] = detail::plus(to[i * step], from[i]);
      return;
    }
  }
  for (Index i = 0; i < count; ++i) to[i * step] = from[i];
}

void check_indices(const detail::Lookup& lookup, const Index* indices) {
  for (const Index index : std::span(indices, lookup.count)) {
    if (index < lookup.lowest || index >= lookup.size) fail(detail::bad_index(index, lookup.size));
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
void look_up(const detail::Lookup& lookup, Index block, const Index* indices, Index first, Index last, const T* from,
             T* to) {
  constexpr Index ahead = 8;
  const auto in_table = [&](Index i) {
    return (block * lookup.size + indices[i] + (indices[i] < 0 ? lookup.size : 0)) * lookup.inner;
  };
  const bool scatter = lookup.scatter;
  for (Index i = first; i < last; ++i) {
    if (i + ahead < last) __builtin_prefetch((scatter ? to : from) + in_table(i + ahead));
    const Index in_list = (block * lookup.count + i) * lookup.inner;
    write_run(from + (scatter ? in_list : in_table(i)), lookup.inner, to + (scatter ? in_table(i) : in_list), 1,
              scatter);
  }
}

}  // namespace

Kernel prepare_insert_slices(const Preparation& node, const std::vector<detail::Region>& regions,
                             std::optional<double> fill, bool add) {
  const Type& whole = node.outputs[0];
  std::vector<LoopNest> nests;
  for (const Type& piece : node.inputs) {
    const auto [first, strides] = regions[nests.size()].locate(whole.shape);
    nests.emplace_back(detail::Access(piece.shape, strides, first), node.device);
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

Kernel prepare_gather(const Preparation& node, const detail::Lookup& lookup) {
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

Kernel prepare_sum_rows(Preparation& node, const detail::Lookup& lookup) {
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
  const Shape& shape = node.inputs[0].shape;
  const Index rows = k == 0 ? 0 : node.outputs[0].size() / k;
  return on_computed_dtype(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [rows, count = k, size = shape.back(), scratch = node.reserve<Index>(shape.back())](const Call& call) {
      auto* order = call.scratch<Index>(scratch);
      for (Index row = 0; row < rows; ++row) {
        const T* x = call.in<T>(0) + row * size;
        const auto rank = [x](Index i) { return std::tuple(std::isnan(x[i]), std::isnan(x[i]) ? T{} : x[i], -i); };
        std::iota(order, order + size, 0);
        std::ranges::partial_sort(order, order + count, order + size, std::greater(), rank);
        std::copy_n(order, count, call.out<Index>() + row * count);
      }
    };
  });
}

Kernel prepare_cumsum(Preparation& node, Index axis, bool backwards) {
  const Type& type = node.inputs[0];
  const Index outer = element_count(type.shape.slice(0, static_cast<int>(axis)));
  const Index inner = strides_of(type.shape)[axis];
  node.in_place = 1;
  return on_computed_dtype(type.dtype, [&]<class T>(T) -> Kernel {
    using Total = std::conditional_t<std::is_integral_v<T>, Index, double>;
    return [=, steps = type.shape[axis], scratch = node.reserve<Total>(inner)](const Call& call) {
      auto* totals = call.scratch<Total>(scratch);
      for (Index block = 0; block < outer; ++block) {
        std::fill_n(totals, inner, 0);
        for (Index step = 0; step < steps; ++step) {
          const Index row = (block * steps + (backwards ? steps - 1 - step : step)) * inner;
          for (Index i = 0; i < inner; ++i) {
            totals[i] = detail::plus<Total>(totals[i], call.in<T>(0)[row + i]);
            call.out<T>()[row + i] = convert<T>(totals[i]);
          }
        }
      }
    };
  });
}

}  // namespace cotan::cpu
