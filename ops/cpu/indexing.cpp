#include <cotan/ops/cpu/indexing.hpp>
#include <cotan/ops/cpu/tiling.hpp>

namespace cotan::cpu {
namespace {

template <class T>
void write_run(const T* from, Index count, T* to, Index step, bool add) {
  if constexpr (std::is_floating_point_v<T>) {
    if (add) {
      for (Index i = 0; i < count; ++i) to[i * step] += from[i];
      return;
    }
  }
  for (Index i = 0; i < count; ++i) to[i * step] = from[i];
}

/// One of the `outer` blocks of a gather or a scatter.
template <class T>
void look_up(const detail::Lookup& lookup, Index block, const Index* indices, const T* from, T* to) {
  const bool scatter = lookup.scatter;
  for (Index i = 0; i < lookup.count; ++i) {
    const Index in_table = (block * lookup.size + indices[i] + (indices[i] < 0 ? lookup.size : 0)) * lookup.inner;
    const Index in_list = (block * lookup.count + i) * lookup.inner;
    write_run(from + (scatter ? in_list : in_table), lookup.inner, to + (scatter ? in_table : in_list), 1, scatter);
  }
}

}  // namespace

Kernel prepare_insert_slices(const Preparation& node, const std::vector<detail::Region>& regions,
                             std::optional<double> fill, bool add) {
  const Type& whole = node.outputs[0];
  std::vector<Tiling> tilings;
  for (const Type& piece : node.inputs) {
    const auto [first, strides] = regions[tilings.size()].locate(whole.shape);
    tilings.emplace_back(detail::Access(piece.shape, strides, first), node.device);
  }
  return on_dtype(whole.dtype, [&]<class T>(T) -> Kernel {
    return [=, size = whole.size()](const Call& call) {
      if (fill) std::fill_n(call.out<T>(), size, convert<T>(*fill));
      for (Index piece = 0; piece < std::ssize(tilings); ++piece) {
        tilings[piece].run([&](const Tile& tile, Index) {
          const Walk& walk = tile.walk;
          for (Index row = 0; row < tile.rows; ++row) {
            write_run(call.in<T>(piece) + tile.start + row * tile.columns, tile.columns,
                      call.out<T>() + walk.start + row * walk.row_step, walk.column_step, add);
          }
        });
      }
    };
  });
}

Kernel prepare_gather(const Preparation& node, const detail::Lookup& lookup) {
  const Split split(lookup.outer, lookup.outer * lookup.count * lookup.inner / elements_per_thread, node.device);
  return on_dtype(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=](const Call& call) {
      const auto* indices = call.in<Index>(1);
      for (const Index index : std::span(indices, lookup.count)) {
        if (index < lookup.lowest || index >= lookup.size) fail(detail::bad_index(index, lookup.size));
      }
      if (lookup.scatter) std::fill_n(call.out<T>(), lookup.outer * lookup.size * lookup.inner, T{});
      split.run([&](Index first, Index last, Index) {
        for (Index block = first; block < last; ++block) look_up(lookup, block, indices, call.in<T>(0), call.out<T>());
      });
    };
  });
}

}  // namespace cotan::cpu
