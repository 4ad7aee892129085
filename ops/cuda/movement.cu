#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/cuda/elementwise.cuh>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/math/elementwise.hpp>

namespace cotan {

Kernel detail::Cast::prepare_cuda(Preparation& node) {
  return on_dtype(node.inputs[0].dtype, [&]<class From>(From) {
    return on_dtype(node.outputs[0].dtype,
                    [&]<class To>(To) { return cuda::broadcasting_kernel<functors::Identity, To, From>(node); });
  });
}

Kernel detail::Transpose::prepare_cuda(Preparation& node) const {
  const Shape& shape = node.inputs[0].shape;
  return moves_elements(shape) ? cuda::prepare_strided_copy(node, permute(strides_of(shape), order)) : Kernel();
}

namespace cuda {
namespace {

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

Kernel prepare_strided_copy(const Preparation& node, const Dims& strides, Index offset) {
  const Walk walk(node.outputs[0].shape, strides, offset);
  return on_dtype(node.outputs[0].dtype,
                  [&]<class T>(T) { return elementwise_kernel<functors::Identity, T, T>(node, {walk}); });
}

Kernel prepare_slice(const Preparation& node, const detail::Region& region) {
  const auto [first, strides] = region.locate(node.inputs[0].shape);
  return prepare_strided_copy(node, strides, first);
}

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

}  // namespace cuda
}  // namespace cotan
