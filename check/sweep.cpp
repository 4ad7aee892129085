#include <algorithm>
#include <cmath>
#include <cotan/check/sweep.hpp>

namespace cotan::detail {
namespace {

/// Whether a member, times the step to some power, is clear of the noise and about the same on the last three steps.
bool settles(const Sweep& sweep, double Difference::*member, int power) {
  const auto measure = [&](const Difference& one) { return one.*member * std::pow(one.step, power); };
  const Difference& last = sweep.back();
  return std::abs(last.*member) > 8 * last.noise &&
         std::all_of(sweep.end() - 3, sweep.end(), [&](const Difference& one) {
           return std::abs(measure(one) - measure(last)) <= std::abs(measure(last)) / 4;
         });
}

/// How far the gap is from shrinking in proportion to the step.
double bend(const Difference& coarser, const Difference& finer) {
  return std::abs(finer.gap - coarser.gap * finer.step / coarser.step);
}

/// `side` is -0.5 for the left slope, 0.5 for the right one, and 0 for the central one.
bool agrees(const Difference& one, double side, double analytic, double margin) {
  return std::abs(one.central + side * one.gap - analytic) + one.noise <= margin;
}

}  // namespace

Estimate best_estimate(const Sweep& sweep) {
  Estimate best{sweep.back().central, INFINITY, sweep.back().step};
  for (auto one = sweep.begin() + 1; one != sweep.end(); ++one) {
    const Difference& coarser = one[-1];
    double drift = std::abs(one->central - coarser.central);
    for (auto finer = one + 1; finer != sweep.end(); ++finer)
      drift = std::max(drift, std::abs(finer->central - one->central) - 4 * finer->noise);
    if (const double own = 2 * one->noise + drift + bend(coarser, *one); own < best.uncertainty)
      best = {one->central, own, one->step};
  }
  return best;
}

bool shows_kink(const Sweep& sweep) { return settles(sweep, &Difference::gap, 0); }

bool shows_jump(const Sweep& sweep) {
  return settles(sweep, &Difference::gap, 1) || settles(sweep, &Difference::central, 1);
}

Interval slopes_at_kink(const Sweep& sweep) {
  Interval slopes{sweep.back().central, sweep.back().central};
  for (auto one = sweep.end() - 3; one != sweep.end(); ++one) {
    for (const double side : {-1, 1}) slopes.include(one->central + side * (one->spread / 2 + 4 * one->noise));
  }
  return slopes;
}

bool kinks_allow(const Sweep& sweep, double analytic) {
  return settles(sweep, &Difference::spread, 0) && slopes_at_kink(sweep).contains(analytic, 0);
}

bool smoothly_agrees(const Sweep& sweep, double analytic, double margin) {
  const auto both_agree = [&](const Difference& coarser, const Difference& finer) {
    const auto on_side = [&](double side) {
      return agrees(coarser, side, analytic, margin) && agrees(finer, side, analytic, margin);
    };
    return bend(coarser, finer) <= margin + 4 * finer.noise && (on_side(0) || on_side(-0.5) || on_side(0.5));
  };
  return std::ranges::adjacent_find(sweep, both_agree) != sweep.end();
}

bool one_side_agrees(const Sweep& sweep, double analytic, double margin) {
  return std::ranges::any_of(std::initializer_list<double>{-0.5, 0.5}, [&](double side) {
    const auto on_this_side = [&](const Difference& one) { return agrees(one, side, analytic, margin); };
    return !std::ranges::search_n(sweep, 2, true, {}, on_this_side).empty();
  });
}

}  // namespace cotan::detail
