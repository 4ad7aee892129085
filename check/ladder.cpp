#include <algorithm>
#include <cmath>
#include <cotan/check/ladder.hpp>

namespace cotan::detail {
namespace {

/// Whether a member, times the step to some power, is clear of the noise and about the same on the last three rungs.
bool settles(const Ladder& ladder, double Rung::*member, int power) {
  const auto measure = [&](const Rung& rung) { return rung.*member * std::pow(rung.step, power); };
  const Rung& last = ladder.back();
  return std::abs(last.*member) > 8 * last.noise && std::all_of(ladder.end() - 3, ladder.end(), [&](const Rung& rung) {
           return std::abs(measure(rung) - measure(last)) <= std::abs(measure(last)) / 4;
         });
}

/// How far the gap is from shrinking in proportion to the step.
double bend(const Rung& coarser, const Rung& finer) {
  return std::abs(finer.gap - coarser.gap * finer.step / coarser.step);
}

/// `side` is -0.5 for the left slope, 0.5 for the right one, and 0 for the central one.
bool agrees(const Rung& rung, double side, double claimed, double margin) {
  return std::abs(rung.central + side * rung.gap - claimed) + rung.noise <= margin;
}

}  // namespace

Estimate best_estimate(const Ladder& ladder) {
  Estimate best{ladder.back().central, INFINITY, ladder.back().step};
  for (auto rung = ladder.begin() + 1; rung != ladder.end(); ++rung) {
    const Rung& coarser = rung[-1];
    double drift = std::abs(rung->central - coarser.central);
    for (auto finer = rung + 1; finer != ladder.end(); ++finer)
      drift = std::max(drift, std::abs(finer->central - rung->central) - 4 * finer->noise);
    if (const double own = 2 * rung->noise + drift + bend(coarser, *rung); own < best.uncertainty)
      best = {rung->central, own, rung->step};
  }
  return best;
}

bool shows_kink(const Ladder& ladder) { return settles(ladder, &Rung::gap, 0); }

bool shows_jump(const Ladder& ladder) { return settles(ladder, &Rung::gap, 1) || settles(ladder, &Rung::central, 1); }

Interval slopes_at_kink(const Ladder& ladder) {
  Interval slopes{ladder.back().central, ladder.back().central};
  for (auto rung = ladder.end() - 3; rung != ladder.end(); ++rung) {
    for (const double side : {-1, 1}) slopes.include(rung->central + side * (rung->spread / 2 + 4 * rung->noise));
  }
  return slopes;
}

bool kinks_allow(const Ladder& ladder, double claimed) {
  return settles(ladder, &Rung::spread, 0) && slopes_at_kink(ladder).contains(claimed, 0);
}

bool smoothly_agrees(const Ladder& ladder, double claimed, double margin) {
  const auto both_agree = [&](const Rung& coarser, const Rung& finer) {
    const auto on_side = [&](double side) {
      return agrees(coarser, side, claimed, margin) && agrees(finer, side, claimed, margin);
    };
    return bend(coarser, finer) <= margin + 4 * finer.noise && (on_side(0) || on_side(-0.5) || on_side(0.5));
  };
  return std::ranges::adjacent_find(ladder, both_agree) != ladder.end();
}

bool one_side_agrees(const Ladder& ladder, double claimed, double margin) {
  return std::ranges::any_of(std::initializer_list<double>{-0.5, 0.5}, [&](double side) {
    const auto on_this_side = [&](const Rung& rung) { return agrees(rung, side, claimed, margin); };
    return !std::ranges::search_n(ladder, 2, true, {}, on_this_side).empty();
  });
}

}  // namespace cotan::detail
