#include <cotan/ops/math/dtypes.hpp>
#include <cotan/run/cuda/divisor.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/range.cuh>
#include <cotan/run/cuda/sort.cuh>
#include <cotan/run/cuda/walk.hpp>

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

/// A thread for each element of the list. That of an entry's first mention adds them all, in the order that they came.
template <class T>
struct Scatter {
  Index size;
  Divisor inner, count;
  const Mention* sorted;
  const T* list;
  T* table;

  COTAN_SHARED void operator()(Index i) const {
    const Index column = i % inner;
    const Index first = i / inner % count;
    const Index block = i / inner / count;
    const Index entry = sorted[first].entry;
    if (first > 0 && sorted[first - 1].entry == entry) return;
    T total = 0;
    for (Index k = first; k < count && sorted[k].entry == entry; ++k)
      total = detail_::plus(total, list[(block * count + sorted[k].position) * inner + column]);
    table[(block * size + entry) * inner + column] = total;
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

Kernel prepare_insert_slices(const Preparation& node, const std::vector<detail_::Region>& regions,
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

Kernel prepare_gather(Preparation& node, const detail_::Lookup& lookup) {
  node.explain = [size = lookup.size](Index index, Index) { return detail_::bad_index(index, size); };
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
  return on_computed_dtype(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, scratch = node.reserve<Mention>(2 * lookup.count)](const Call& call) {
      for_each(*call.queue, size, Fill<T>{call.out<T>(), 0});
      const Queue queue = check(call);
      const Mention* sorted =
          sort_mentions(queue, call.in<Index>(1), lookup.count, lookup.size, call.scratch<Mention>(scratch));
      for_each(queue, lookup.outer * lookup.count * lookup.inner,
               Scatter<T>{lookup.size, lookup.inner, lookup.count, sorted, call.in<T>(0), call.out<T>()});
    };
  });
}

}  // namespace cotan::cuda
