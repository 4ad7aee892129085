// Reading one tensor as if it were another: broadcast, or a part of it.
#pragma once

#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/shape.hpp>

namespace cotan::detail_ {

/// The strides with which a tensor of shape `from` is read as if it had the shape `to`. It has `own` strides.
inline Dims broadcast_strides(const Shape& from, const Shape& to, const Dims& own) {
  Dims strides = Dims::filled(to.size(), 0);
  for (int axis = -from.size(); axis < 0; ++axis) strides[axis] = from[axis] == 1 ? 0 : own[axis];
  return strides;
}

/// The same for a dense tensor.
inline Dims broadcast_strides(const Shape& from, const Shape& to) {
  return broadcast_strides(from, to, strides_of(from));
}

/// Where a piece lies in a larger tensor: along each axis, its element i is at start + i * step.
struct Region {
  Dims start;
  Dims step;

  /// The number of its first element in the larger tensor, and its strides there.
  std::pair<Index, Dims> locate(const Shape& whole) const {
    Dims strides = strides_of(whole);
    Index first = 0;
    for (int axis = 0; axis < whole.size(); ++axis) {
      first += start[axis] * strides[axis];
      strides[axis] *= step[axis];
    }
    return {first, strides};
  }

  Region stacked() const { return {prepended(0, start), prepended(1, step)}; }
  Region permuted(const Axes& order) const { return {permute(start, order), permute(step, order)}; }
  bool operator==(const Region&) const = default;
};

}  // namespace cotan::detail_
