// Shapes and lists of axes: up to eight 64-bit numbers, held by value.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>

namespace cotan {

using Index = std::int64_t;

inline constexpr int max_rank = 8;

/// A list with at most one number an axis. A negative position counts from the end. One outside the list is an error,
/// and so is growing it past `max_rank`.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<Index> values) : Dims(std::span(values.begin(), values.end())) {}
  explicit Dims(std::span<const Index> values) {
    for (const Index value : values) push_back(value);
  }
  static Dims filled(int size, Index value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Index& operator[](Index i) { return values_[place(i)]; }
  Index operator[](Index i) const { return values_[place(i)]; }
  Index& back() { return (*this)[-1]; }
  Index back() const { return (*this)[-1]; }
  Index* begin() { return values_.data(); }
  Index* end() { return begin() + size_; }
  const Index* begin() const { return values_.data(); }
  const Index* end() const { return begin() + size_; }
  void push_back(Index value);

  /// The entries from `first` up to, but not including, `last`.
  Dims slice(int first, int last) const;
  bool contains(Index value) const { return std::find(begin(), end(), value) != end(); }
  bool operator==(const Dims& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

 private:
  Index place(Index i) const {
    if (i < -size_ || i >= size_) outside(i);
    return i < 0 ? i + size_ : i;
  }
  [[noreturn]] void outside(Index i) const;

  std::array<Index, max_rank> values_{};
  int size_ = 0;
};

using Shape = Dims;
using Axes = Dims;

std::ostream& operator<<(std::ostream& stream, const Dims& dims);

/// The product of the sizes. A negative size or an overflow is an error.
Index element_count(const Shape& shape);

/// NumPy's rule: shapes line up at their last axis, and a size of 1 stretches.
Shape broadcast_shapes(const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

/// 0, 1, ..., rank - 1.
Axes all_axes(int rank);

/// Counts negative axes from the end. An axis outside the rank, or one given twice, is an error.
Axes resolve_axes(const Axes& axes, int rank);

/// The shape that reducing over `axes` leaves, with those axes kept as 1, or dropped.
Shape reduced_shape(const Shape& shape, const Axes& axes, bool keep_axes = true);

/// Entry i of the result is entry order[i] of `dims`.
Dims permute(const Dims& dims, const Axes& order);

}  // namespace cotan
