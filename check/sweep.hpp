// Judges one analytic slope by central differences at several steps. Large steps suffer from curvature and kinks, and
// small ones from rounding, so the best is found from how they agree with each other.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

namespace cotan::detail_ {

/// Differences that are less certain than this, relative to the gradient, confirm nothing.
inline constexpr double coarsest = 2e-2;

/// How differences are taken at some precision.
struct StepRules {
  double step;        // relative to the input's size: near the cube root of the rounding error
  double ratio;       // between the steps that are tried; a whole one could hit a period again and again
  double tolerance;   // the relative error that is put down to approximations inside an op
  double resolution;  // the uncertainty, relative to the gradient, at which it needs no further step
};

/// The finite differences at one step.
struct Difference {
  double step;
  double central;
  double gap;     // right slope minus left slope: proportional to the step where the function is smooth
  double spread;  // the sum of the sizes of each output's own gap, in which their kinks cannot cancel
  double noise;   // how far rounding could move `central`
};

/// A slope as bprop gives it, and the means to measure it.
struct Slope {
  double analytic;
  double analytic_noise;
  double typical;  // the size of the gradient's entries
  double least_step, most_step;
  std::function<Difference(double step)> difference;
};

struct Estimate {
  double slope;
  double uncertainty;  // infinite if no two neighbouring steps give finite differences
  double step;
};

struct Interval {
  double low;
  double high;

  void include(double value) { *this = {std::min(low, value), std::max(high, value)}; }
  bool contains(double value, double margin) const { return low - margin <= value && value <= high + margin; }
};

struct Finding {
  enum Kind : std::uint8_t { confirmed, wrong, kink, imprecise, not_finite } kind;
  Estimate estimate;
  /// The largest error of bprop that would have gone unblamed.
  double margin = 0;
  /// At a kink, the slopes that its two sides allow.
  std::optional<Interval> sides{};
};

Finding judge_slope(const Slope& slope, const StepRules& rules);

}  // namespace cotan::detail_
