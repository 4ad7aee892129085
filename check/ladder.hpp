// What differences at several steps say about one slope. Large steps suffer from curvature and kinks, and small ones
// from rounding, so the best is found from how they agree with each other.
#pragma once

#include <algorithm>
#include <deque>

namespace cotan::detail {

/// The differences at one step.
struct Rung {
  double step;
  double central;
  double gap;     // right slope minus left slope: proportional to the step where the function is smooth
  double spread;  // the sum of the sizes of each output's own gap, in which their kinks cannot cancel
  double noise;
};

struct Estimate {
  double slope;
  double uncertainty;  // infinite if no two neighbouring rungs are finite
  double step;
};

struct Interval {
  double low;
  double high;

  void include(double value) { *this = {std::min(low, value), std::max(high, value)}; }
  bool contains(double value, double margin) const { return low - margin <= value && value <= high + margin; }
};

/// At least three rungs, from the largest step to the smallest.
using Ladder = std::deque<Rung>;

Estimate best_estimate(const Ladder& ladder);

/// Whether, however small the step, the slopes on the two sides stay the same distance apart; or the values do.
bool shows_kink(const Ladder& ladder);
bool shows_jump(const Ladder& ladder);

/// The slopes that a kink allows. Each output may have any slope between those of its two sides.
Interval slopes_at_kink(const Ladder& ladder);

/// Whether single outputs have kinks that allow `claimed`, even if those cancel in the weighted sum.
bool kinks_allow(const Ladder& ladder, double claimed);

/// Whether the function is smooth at two neighbouring steps, and both give a slope within `margin` of `claimed`.
bool smoothly_agrees(const Ladder& ladder, double claimed, double margin);

/// Whether the slope on one side is within `margin` of `claimed`, as it is next to a kink.
bool one_side_agrees(const Ladder& ladder, double claimed, double margin);

}  // namespace cotan::detail
