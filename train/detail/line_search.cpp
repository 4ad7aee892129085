#include <algorithm>
#include <cmath>
#include <cotan/train/detail/line_search.hpp>

namespace cotan::detail_ {
namespace {

/// The minimum of the cubic with both points' losses and slopes, if it lies between two limits, and else their middle.
double interpolated(const LinePoint& a, const LinePoint& b, double limit, double other_limit) {
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step);
  const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), b.step - a.step);
  const double step = b.step - (b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  if (!std::isfinite(step)) return (limit + other_limit) / 2;
  return std::clamp(step, std::min(limit, other_limit), std::max(limit, other_limit));
}

}  // namespace

std::optional<LinePoint> search_line(const std::function<LinePoint(double)>& at, const LinePoint& start,
                                     double first_step) {
  constexpr double decrease = 1e-4;
  constexpr double flatness = 0.9;
  constexpr int most_trials = 50;
  LinePoint best = start;
  std::optional<LinePoint> beyond;  // once there is one, an acceptable step lies between it and the best
  double step = first_step;
  for (int trial = 0; trial < most_trials && step != best.step; ++trial) {
    const LinePoint point = at(step);
    const LinePoint before = best;
    const bool descends = std::isfinite(point.loss + point.slope) && point.loss < best.loss &&
                          point.loss <= start.loss + decrease * step * start.slope;
    if (!descends) {
      beyond = point;
    } else {
      if (std::abs(point.slope) <= -flatness * start.slope) return point;
      if (point.slope * (beyond ? beyond->step - point.step : 1) >= 0) beyond = best;
      best = point;
    }
    step = beyond ? interpolated(best, *beyond, std::lerp(best.step, beyond->step, 0.1),
                                 std::lerp(best.step, beyond->step, 0.9))
                  : interpolated(before, best, 2 * step, 10 * step);
  }
  return best.step > 0 ? std::optional(best) : std::nullopt;
}

}  // namespace cotan::detail_
