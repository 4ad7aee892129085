#include <cotan/run/cpu/nest.hpp>

namespace cotan::cpu {

LoopNest::LoopNest(const Shape& shape) : rank_(std::max(shape.size(), 2)), size_(element_count(shape)) {
  std::ranges::reverse_copy(shape, sizes_.begin());
}

LoopNest::LoopNest(const detail_::Access& tensor, const Device& device) : LoopNest(tensor.shape) {
  add(tensor);
  share_out(size_ > columns() ? columns() : detail_::cache_line, /*by_columns=*/false, size_ / elements_per_thread,
            device);
}

void LoopNest::add(const detail_::Access& tensor) {
  Shape shape(std::span<const Index>(sizes_).first(rank_));
  std::ranges::reverse(shape);
  const Dims strides = tensor.strides_over(shape).value();
  std::ranges::reverse_copy(strides, std::back_inserter(steps_));
  steps_.push_back(tensor.start);
}

void LoopNest::share_out(Index unit, bool by_columns, Index worth, const Device& device) {
  unit_ = unit;
  by_columns_ = by_columns;
  split_ = Split(((by_columns ? columns() : size_) + unit - 1) / unit, worth, device);
}

Rectangle LoopNest::largest_from(Index first, Index last) const {
  Rectangle rectangle{first, rows(), columns(), {}};
  if (first == 0 && last >= rows() * columns()) return rectangle;  // most small kernels thus need no division
  for (Index axis = 0, rest = first; rest > 0; rest /= sizes_[axis++]) rectangle.corner[axis] = rest % sizes_[axis];
  rectangle.columns = std::min(columns() - rectangle.corner[0], last - first);
  rectangle.rows =
      rectangle.columns < columns() ? 1 : std::min(rows() - rectangle.corner[1], (last - first) / columns());
  return rectangle;
}

}  // namespace cotan::cpu
