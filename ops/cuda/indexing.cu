#include <cotan/ops/cuda/divisor.hpp>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/cuda/range.cuh>
#include <cotan/ops/cuda/walk.hpp>
#include <cotan/ops/math/dtypes.hpp>

namespace cotan::cuda {
namespace {

template <class T>
struct Gather {
  Index size;
  Divisor inner, count;
  const Index* indices;
  const T* table;
  T* list;

  COTAN_SHARED void operator()(Index i) const {
    const Index index = indices[i / inner % count];
    list[i] = table[(i / inner / count * size + (index < 0 ? index + size : index)) * inner + i % inner];
  }
};

/// Each thread owns the entries of one column whose numbers leave one remainder, so repeated indices add in order.
template <class T>
struct Scatter : detail::Lookup {
  Index owners;  // a power of two
  const Index* indices;
  const T* list;
  T* table;

  COTAN_SHARED void operator()(Index thread) const {
    const Index column = thread % inner;
    const Index owner = thread / inner % owners;
    const Index block = thread / inner / owners;
    for (Index i = 0; i < count; ++i) {
      const Index entry = indices[i] < 0 ? indices[i] + size : indices[i];
      if ((entry & (owners - 1)) != owner) continue;
      T& total = table[(block * size + entry) * inner + column];
      total = detail::plus(total, list[(block * count + i) * inner + column]);
    }
  }
};

template <class T>
struct Fill {
  T* out;
  T value;

  COTAN_SHARED void operator()(Index i) const { out[i] = value; }
};

template <class T>
struct Place {
  Walk walk;
  bool add;
  const T* piece;
  T* whole;

  COTAN_SHARED void operator()(Index i) const {
    T& to = whole[walk(i)];
    if constexpr (std::is_floating_point_v<T>) {
      to = add ? to + piece[i] : piece[i];
    } else {
      to = piece[i];
    }
  }
};

}  // namespace

Kernel prepare_insert_slices(const Preparation& node, const std::vector<detail::Region>& regions,
                             std::optional<double> fill, bool add) {
  std::vector<Walk> walks;
  for (const Type& piece : node.inputs) {
    const auto [first, strides] = regions[walks.size()].locate(node.outputs[0].shape);
    walks.emplace_back(piece.shape, strides, first);
  }
  return on_dtype(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, pieces = node.inputs, size = node.outputs[0].size()](const Call& call) {
      if (fill) for_each(*call.queue, size, Fill<T>{call.out<T>(), convert<T>(*fill)});
      for (Index k = 0; k < std::ssize(pieces); ++k)  // one after another, since they may overlap
        for_each(*call.queue, pieces[k].size(), Place<T>{walks[k], add, call.in<T>(k), call.out<T>()});
    };
  });
}

Kernel prepare_gather(Preparation& node, const detail::Lookup& lookup) {
  node.explain = [size = lookup.size](Index index, Index) { return detail::bad_index(index, size); };
  const auto check = [lookup](const Call& call) {
    return checked(call, call.in<Index>(1), lookup.count, lookup.lowest, lookup.size);
  };
  const Index size = node.outputs[0].size();
  if (!lookup.scatter) {
    return on_dtype(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
      return [=](const Call& call) {
        for_each(check(call), size,
                 Gather<T>{lookup.size, lookup.inner, lookup.count, call.in<Index>(1), call.in<T>(0), call.out<T>()});
      };
    });
  }
  constexpr Index busy_threads = 1 << 16;
  const Index columns = lookup.outer * lookup.inner;
  Index owners = 1;
  while (owners < lookup.size && owners * std::max<Index>(columns, 1) < busy_threads) owners *= 2;
  return on_computed_dtype(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=](const Call& call) {
      for_each(*call.queue, size, Fill<T>{call.out<T>(), 0});
      for_each(check(call), columns * owners,
               Scatter<T>{lookup, owners, call.in<Index>(1), call.in<T>(0), call.out<T>()});
    };
  });
}

}  // namespace cotan::cuda
