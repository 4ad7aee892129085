#include <cotan/run/cpu/tiling.hpp>

namespace cotan::cpu {

Tiling::Tiling(const detail::Access& other, const Device& device) {
  const Shape shape = padded_to_rank(other.shape, std::max(other.shape.size(), 2));
  const Dims strides = other.strides_over(shape).value();
  whole_ = {.rows = shape[-2], .columns = shape[-1], .walk = {other.start, strides[-2], strides[-1]}};
  outer_ = shape.slice(0, shape.size() - 2);
  outer_strides_ = strides.slice(0, shape.size() - 2);
  const Index items =
      single_row() ? (whole_.columns + column_block - 1) / column_block : element_count(outer_) * whole_.rows;
  split_ = Split(items, element_count(shape) / elements_per_thread, device);
}

Tile Tiling::next_tile(Index& first, Index last) const {
  Tile tile = whole_;
  if (single_row()) {
    tile.start = first * column_block;
    tile.columns = std::min(last * column_block, whole_.columns) - tile.start;
    tile.walk.start += tile.start * tile.walk.column_step;
    first = last;
    return tile;
  }
  const Index row = first % whole_.rows;
  tile.start = first * whole_.columns;
  tile.rows = std::min(whole_.rows - row, last - first);
  tile.walk.start += row * tile.walk.row_step;
  Index outer = first / whole_.rows;
  for (int axis = outer_.size() - 1; axis >= 0; outer /= outer_[axis--])
    tile.walk.start += outer % outer_[axis] * outer_strides_[axis];
  first += tile.rows;
  return tile;
}

}  // namespace cotan::cpu
