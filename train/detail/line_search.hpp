// A search along a line for a step that meets the strong Wolfe conditions: it lowers the loss by a fair share of what
// the first slope promises, and the slope there is flatter. See Nocedal and Wright, Numerical Optimization, 3.5.
#pragma once

#include <functional>
#include <optional>

namespace cotan::detail_ {

struct LinePoint {
  double step;
  double loss;
  double slope;
};

/// `start` has the step 0 and a negative slope. Where the loss or the slope is not finite, the step was too long. If
/// the trials run out, the result meets only the first condition, and there is none if no step did.
std::optional<LinePoint> search_line(const std::function<LinePoint(double step)>& at, const LinePoint& start,
                                     double first_step);

}  // namespace cotan::detail_
