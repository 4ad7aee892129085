// What differences at several steps say about one slope. Large steps suffer from curvature and kinks, and small ones
// from rounding, so the best is found from how they agree with each other.
#pragma once

#include <algorithm>
#include <deque>

namespace cotan::detail {

/// The differences at one step.
struct Difference {
  double step;
  double central;
  double gap;     // right slope minus left slope: proportional to the step where the function is smooth
  double spread;  // the sum of the sizes of each output's own gap, in which their kinks cannot cancel
  double noise;
};

struct Estimate {
  double slope;
  double uncertainty;  // infinite if no two neighbouring steps are finite
  double step;
};

struct Interval {
  double low;
  double high;

  void include(double value) { *this = {std::min(low, value), std::max(high, value)}; }
  bool contains(double value, double margin) const { return low - margin <= value && value <= high + margin; }
};

/// At least three steps, from the largest step to the smallest.
using Sweep = std::deque<Difference>;

Estimate best_estimate(const Sweep& sweep);

/// Whether, however small the step, the slopes on the two sides stay the same distance apart; or the values do.
bool shows_kink(const Sweep& sweep);
bool shows_jump(const Sweep& sweep);

/// The slopes that a kink allows. Each output may have any slope between those of its two sides.
Interval slopes_at_kink(const Sweep& sweep);

/// Whether single outputs have kinks that allow `analytic`, even if those cancel in the weighted sum.
bool kinks_allow(const Sweep& sweep, double analytic);

/// Whether the function is smooth at two neighbouring steps, and both give a slope within `margin` of `analytic`.
bool smoothly_agrees(const Sweep& sweep, double analytic, double margin);

/// Whether the slope on one side is within `margin` of `analytic`, as it is next to a kink.
bool one_side_agrees(const Sweep& sweep, double analytic, double margin);

}  // namespace cotan::detail
