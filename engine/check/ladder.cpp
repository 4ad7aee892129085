#include <algorithm>
#include <cmath>
#include <cotan/engine/check/ladder.hpp>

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

}  // namespace

Estimate best_estimate(const Ladder& ladder) {
  Estimate best{ladder.back().central, INFINITY, ladder.back().step};
  for (auto rung = ladder.begin() + 1; rung != ladder.end(); ++rung) {
    const Rung& coarser = rung[-1];
    double drift = std::abs(rung->central - coarser.central);
    for (auto finer = rung + 1; finer != ladder.end(); ++finer)
      drift = std::max(drift, std::abs(finer->central - rung->central) - 4 * finer->noise);
    const double bend = std::abs(rung->gap - coarser.gap * rung->step / coarser.step);
    if (const double own = 2 * rung->noise + drift + bend; own < best.uncertainty)
      best = {rung->central, own, rung->step};
  }
  return best;
}

bool shows_kink(const Ladder& ladder) { return settles(ladder, &Rung::gap, 0); }

bool shows_jump(const Ladder& ladder) { return settles(ladder, &Rung::gap, 1) || settles(ladder, &Rung::central, 1); }

bool one_side_agrees(const Ladder& ladder, double claimed, double margin) {
  return std::ranges::any_of(std::initializer_list<double>{-0.5, 0.5}, [&](double side) {
    const auto agrees = [&](const Rung& rung) {
      return std::abs(rung.central + side * rung.gap - claimed) + rung.noise <= margin;
    };
    return !std::ranges::search_n(ladder, 2, true, {}, agrees).empty();
  });
}

}  // namespace cotan::detail
