// A random direction through the elements `first` to `last` of one source. A single entry is a special case.
#pragma once

#include <cotan/check/subject.hpp>

namespace cotan::detail {

struct Direction {
  std::size_t number;  // of the source, among the checked ones
  const Subject::Source* source;
  std::span<const double> values;
  std::span<const double> gradient;
  std::span<const double> gradient_noise;
  double typical_value;
  double typical_gradient;
  Index first;
  Index last;
  Stream stream;
  /// Whether the rounding of all outputs counts. That of the ones that stand still could hide a small slope.
  bool all_noise = false;

  bool single() const { return last - first == 1; }

  /// Each element moves in proportion to its size, but a small one no less than its neighbours.
  double operator[](Index i) const {
    const double size = std::max(std::abs(values[i]), typical_value);
    if (single()) return size;
    const double draw = 2 * stream.uniform(i) - 1;
    return size * (draw + std::copysign(0.5, draw));
  }

  std::vector<double> point_at(double step) const {
    std::vector<double> point(values.begin(), values.end());
    for (Index i = first; i < last; ++i) point[i] += step * (*this)[i];
    return point;
  }

  double length() const {
    double length = 0;
    for (Index i = first; i < last; ++i) length = std::hypot(length, (*this)[i]);
    return length;
  }

  /// The slope for each unit of length, as a gradient has it.
  double slope_of(std::span<const double> entries) const {
    double sum = 0;
    for (Index i = first; i < last; ++i) sum += entries[i] * (*this)[i];
    return sum / length();
  }

  /// What an error in the slope must be multiplied by, if it all comes from the entry that moves the least.
  double dilution() const {
    double least = INFINITY;
    for (Index i = first; i < last; ++i) least = std::min(least, std::abs((*this)[i]));
    return length() / least;
  }

  Direction part(Index from, Index to) const {
    Direction result = *this;
    result.first = from;
    result.last = to;
    return result;
  }
};

}  // namespace cotan::detail
