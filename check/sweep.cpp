#include <cmath>
#include <cotan/check/sweep.hpp>
#include <deque>

namespace cotan::detail_ {
namespace {

/// At least three differences, from the largest step to the smallest.
using Sweep = std::deque<Difference>;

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

/// Whether, however small the step, the slopes on the two sides stay the same distance apart; or the values do.
bool shows_kink(const Sweep& sweep) { return settles(sweep, &Difference::gap, 0); }
bool shows_jump(const Sweep& sweep) {
  return settles(sweep, &Difference::gap, 1) || settles(sweep, &Difference::central, 1);
}

/// The slopes that a kink allows. Each output may have any slope between those of its two sides.
Interval slopes_at_kink(const Sweep& sweep) {
  Interval slopes{sweep.back().central, sweep.back().central};
  for (auto one = sweep.end() - 3; one != sweep.end(); ++one) {
    for (const double side : {-1, 1}) slopes.include(one->central + side * (one->spread / 2 + 4 * one->noise));
  }
  return slopes;
}

/// Whether single outputs have kinks that allow the analytic slope, even if those cancel in the weighted sum.
bool kinks_allow(const Sweep& sweep, double analytic) {
  return settles(sweep, &Difference::spread, 0) && slopes_at_kink(sweep).contains(analytic, 0);
}

/// For when no other step can help. Two neighbouring steps that are within `margin` of the analytic slope confirm it if
/// the function is smooth there. If they are so only on one side, there is a kink nearby.
Finding::Kind last_resort(const Sweep& sweep, double analytic, double margin) {
  if (!std::isfinite(best_estimate(sweep).uncertainty)) return Finding::not_finite;
  Finding::Kind kind = Finding::imprecise;
  for (auto finer = sweep.begin() + 1; finer != sweep.end(); ++finer) {
    for (const double side : {0.0, -0.5, 0.5}) {
      if (!agrees(finer[-1], side, analytic, margin) || !agrees(*finer, side, analytic, margin)) continue;
      if (bend(finer[-1], *finer) <= margin + 4 * finer->noise) return Finding::confirmed;
      if (side != 0) kind = Finding::kink;
    }
  }
  return kind;
}

Difference next_smaller(const Slope& slope, const StepRules& rules, const Difference& last) {
  Difference next = slope.difference(last.step / rules.ratio);
  // An output that stops moving may be rounded more coarsely than we know, by up to its last movement.
  if (next.central == 0 && next.gap == 0 && slope.analytic != 0)
    next.noise = std::fmax(next.noise, (std::abs(last.central) + std::abs(last.gap) + last.noise) * rules.ratio);
  return next;
}

bool larger_step_could_help(const Sweep& sweep, const Slope& slope, const StepRules& rules, double scale) {
  return sweep.front().step * rules.ratio <= slope.most_step && 4 * sweep[1].noise > rules.resolution * scale;
}

/// Tries larger and smaller steps than the usual one, for as long as those could help.
Finding sweep_steps(const Slope& slope, const StepRules& rules, const Difference& usual) {
  const double analytic = slope.analytic;
  const double scale = std::max(std::abs(analytic), slope.typical);
  Sweep sweep{usual};
  const auto go_up = [&] { sweep.push_front(slope.difference(sweep.front().step * rules.ratio)); };
  const auto go_down = [&] { sweep.push_back(next_smaller(slope, rules, sweep.back())); };
  go_up();
  go_down();
  go_up();
  go_down();
  while (true) {
    const Estimate best = best_estimate(sweep);
    const double error = std::abs(best.slope - analytic);
    const double margin = rules.tolerance * std::max(std::abs(best.slope), std::abs(analytic)) +
                          4 * (best.uncertainty + slope.analytic_noise);
    const bool certain = best.uncertainty <= rules.resolution * scale;
    const bool drowned = sweep.back().noise > std::min(best.uncertainty, coarsest * std::max(scale, error));
    const bool at_bottom = drowned || sweep.back().step <= slope.least_step;
    if (!certain && shows_kink(sweep)) return {Finding::kink, best, margin, slopes_at_kink(sweep)};
    if (!certain && at_bottom && shows_jump(sweep)) return {Finding::kink, best};
    if (error > margin && kinks_allow(sweep, analytic)) return {Finding::kink, best};
    if (error > margin && at_bottom) return {Finding::wrong, best, margin};
    const bool consistent = error <= margin && error + best.uncertainty <= coarsest * scale;
    if (consistent && certain) return {Finding::confirmed, best, margin};

    if (!at_bottom) {
      go_down();
    } else if (larger_step_could_help(sweep, slope, rules, scale)) {
      go_up();
    } else {
      return {consistent ? Finding::confirmed : last_resort(sweep, analytic, coarsest * scale), best, margin};
    }
  }
}

}  // namespace

Finding judge_slope(const Slope& slope, const StepRules& rules) {
  const Difference usual = slope.difference(rules.step);
  const Estimate estimate{usual.central, usual.noise, usual.step};
  if (!std::isfinite(slope.analytic)) return {Finding::not_finite, estimate};

  const double allowed = rules.tolerance * std::max(std::abs(usual.central), std::abs(slope.analytic));
  const bool smooth = std::abs(usual.gap) <= 10 * rules.resolution * std::abs(usual.central);
  const bool resolved = usual.noise <= rules.resolution * std::max(std::abs(slope.analytic), slope.typical);
  if (std::abs(usual.central - slope.analytic) <= allowed && smooth && resolved)
    return {Finding::confirmed, estimate, allowed + usual.noise};
  return sweep_steps(slope, rules, usual);
}

}  // namespace cotan::detail_
