// How the passes see a tensor: as channels, and in packs of neighbouring elements that one instruction loads.
#pragma once

#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/math/dtypes.hpp>
#include <cotan/run/cuda/walk.hpp>

namespace cotan::cuda {

inline constexpr int widest_pack = 4;

/// Buffers start on a cache line, so a pack whose first element is a multiple of its width is aligned.
template <class T, int Width>
struct alignas(sizeof(T) * Width) Pack {
  std::array<T, Width> lanes;

  COTAN_SHARED static Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  COTAN_SHARED void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
  COTAN_SHARED double operator[](int lane) const { return convert<double>(lanes[lane]); }
};

struct Channels {
  /// `kept` has the rank of `shape`, and size 1 on the reduced axes.
  Channels(const Shape& shape, const Shape& kept)
      : count(element_count(kept)), of_element(Walk::broadcasting(kept, shape)) {
    Shape reduced = shape;
    for (int axis = 0; axis < shape.size(); ++axis) reduced[axis] = kept[axis] == shape[axis] ? 1 : shape[axis];
    elements = element_count(reduced);
    start = {kept, strides_of(shape)};
    offset = {reduced, strides_of(shape)};
  }

  /// Whether the lanes of a pack lie in neighbouring channels, rather than in one.
  COTAN_SHARED bool are_last() const { return of_element.run_stride() != 0; }

  /// Calls `function` with an element and, as a constant, the widest pack that never straddles two rows.
  template <class Function>
  auto on_pack(DType dtype, const Function& function) const {
    return on_storage(dtype, [&](auto element) {
      return of_element.run_length() % widest_pack == 0 ? function(element, std::integral_constant<int, widest_pack>())
                                                        : function(element, std::integral_constant<int, 1>());
    });
  }

  Index count;
  Index elements = 0;  // in each
  Walk of_element;
  Walk start, offset;  // element i of channel c is at start(c) + offset(i)
};

}  // namespace cotan::cuda
