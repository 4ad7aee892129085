// Walks a loop nest through some strided tensors, and cuts it between threads. A kernel is then just a function of a
// rectangle within the last two axes, and so works for any shape.
#pragma once

#include <cotan/ops/math/loop.hpp>
#include <cotan/run/cpu/parallel.hpp>

namespace cotan::cpu {

struct Rectangle {
  Index start;  ///< the number of its first element, in row-major order
  Index rows, columns;
  std::array<Index, max_rank> corner;  ///< the position of that element, from the innermost axis
};

/// Element (row, column) of a rectangle is at start + row * row_step + column * column_step in a tensor.
struct Walk {
  Index start;
  Index row_step;
  Index column_step;
};

class LoopNest {
 public:
  /// The most that a rectangle may have.
  struct Limits {
    Index rows, columns;
  };
  static constexpr Limits unlimited{std::numeric_limits<Index>::max(), std::numeric_limits<Index>::max()};

  /// It has no tensor yet, and `run` needs `share_out` first.
  explicit LoopNest(const Shape& shape);
  /// With one tensor, and shared out in whole rows unless there is only one.
  LoopNest(const detail_::Access& tensor, const Device& device);

  /// Each axis of the nest must lie within one of the tensor's. Tensors are numbered from 0.
  void add(const detail_::Access& tensor);

  /// Parts get multiples of `unit` elements, or with `by_columns` of so many columns of a nest that is one rectangle.
  void share_out(Index unit, bool by_columns, Index worth, const Device& device);

  Index size() const { return size_; }
  Index rows() const { return sizes_[1]; }
  Index columns() const { return sizes_[0]; }
  bool is_one_rectangle() const { return rank_ == 2; }
  Index parts() const { return split_.parts(); }

  Walk walk(std::size_t tensor, const Rectangle& rectangle = {}) const {
    const Index* steps = &steps_[tensor * (rank_ + 1)];
    Walk walk{steps[rank_] + rectangle.corner[0] * steps[0] + rectangle.corner[1] * steps[1], steps[1], steps[0]};
    for (int axis = 2; axis < rank_; ++axis) walk.start += rectangle.corner[axis] * steps[axis];
    return walk;
  }

  /// Calls `work(rectangle, part)` on rectangles that cover the nest. Those of a part come in order, on one thread.
  template <class Work>
  void run(const Work& work, Limits limits = unlimited) const {
    split_.run([&](Index first, Index last, Index part) {
      const auto own = [&](const Rectangle& rectangle) { work(rectangle, part); };
      if (!by_columns_) return cover(first * unit_, std::min(last * unit_, size_), limits, own);
      cut({first * unit_, rows(), std::min(last * unit_, columns()) - first * unit_, {first * unit_}}, limits, own);
    });
  }

  /// Calls `work(rectangle)` for the elements from `first` to `last`, on this thread.
  template <class Work>
  void cover(Index first, Index last, Limits limits, const Work& work) const {
    while (first < last) {
      const Rectangle next = largest_from(first, last);
      cut(next, limits, work);
      first += next.rows * next.columns;
    }
  }

 private:
  /// Some whole rows, or a part of one.
  Rectangle largest_from(Index first, Index last) const;

  template <class Work>
  void cut(const Rectangle& whole, Limits limits, const Work& work) const {
    Rectangle piece = whole;
    for (Index row = 0; row < whole.rows; row += piece.rows) {
      piece.rows = std::min(limits.rows, whole.rows - row);
      piece.corner[1] = whole.corner[1] + row;
      for (Index column = 0; column < whole.columns; column += piece.columns) {
        piece.columns = std::min(limits.columns, whole.columns - column);
        piece.corner[0] = whole.corner[0] + column;
        piece.start = whole.start + row * columns() + column;
        work(piece);
      }
    }
  }

  // Lists of axes start from the innermost, and there are at least two.
  int rank_;
  std::array<Index, max_rank> sizes_{1, 1};
  Index size_;
  std::vector<Index> steps_;  // for each tensor its strides, and then its start
  Index unit_ = 1;
  bool by_columns_ = false;
  Split split_;
};

}  // namespace cotan::cpu
