#include <algorithm>
#include <cotan/run/worker_choice.hpp>

namespace cotan::detail_ {

void WorkerChoice::count(Duration run) {
  using namespace std::chrono_literals;
  constexpr int least_runs = 4;
  constexpr auto least_time = 500us;  // in which a sleeping worker wakes
  constexpr int turns_before_first_trial = 25;
  constexpr int turns_between_trials = 100;  // so that trying the slower way again takes a hundredth of the time

  turn_ = {turn_.runs + 1, turn_.total + run, std::min(turn_.fastest, run)};
  if (turn_.runs < least_runs || turn_.total < least_time) return;
  const Turn ended = std::exchange(turn_, {});
  if (other_.runs == 0) {  // until it is tried, running alone is taken to be as slow as it can be
    other_.runs = ended.runs;
    patience_ = turns_before_first_trial * threads_ * ended.total;
  }
  patience_ -= ended.total;
  if (ended.fastest <= other_.fastest && patience_ > Duration()) return;
  is_alone_ = !is_alone_;
  other_ = ended;
  patience_ = turns_between_trials * ended.total;
}

}  // namespace cotan::detail_
