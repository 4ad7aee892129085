// From a thread's index to an element of a strided or broadcast tensor.
#pragma once

#include <cotan/ops/math/strides.hpp>
#include <cotan/run/cuda/divisor.hpp>

namespace cotan::cuda {

class Walk {
 public:
  Walk() = default;

  /// Axes that are walked alike are merged, since each but the first costs a division.
  Walk(const Shape& shape, const Dims& strides, Index start = 0) : start_(start) {
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      if (shape[axis] == 1) continue;
      if (sizes_[last_] != 1 && strides[axis] != strides_[last_] * sizes_[last_]) ++last_;
      if (sizes_.at(last_) == 1) strides_[last_] = strides[axis];
      sizes_[last_] = sizes_[last_] * shape[axis];
    }
  }

  static Walk broadcasting(const Shape& from, const Shape& to) { return {to, detail_::broadcast_strides(from, to)}; }

  /// Where element number i of the shape is.
  COTAN_SHARED Index operator()(Index i) const {
    Index element = start_;
    for (int axis = 0; axis < last_; ++axis) {
      const Index rest = i / sizes_[axis];
      element += (i - rest * sizes_[axis]) * strides_[axis];
      i = rest;
    }
    return element + i * strides_[last_];
  }

  /// The innermost run of evenly spaced elements.
  Index run_length() const { return sizes_[0]; }
  COTAN_SHARED Index run_stride() const { return strides_[0]; }

 private:
  std::array<Divisor, max_rank> sizes_{};  // from the innermost axis outwards
  std::array<Index, max_rank> strides_{};
  int last_ = 0;
  Index start_ = 0;
};

}  // namespace cotan::cuda
