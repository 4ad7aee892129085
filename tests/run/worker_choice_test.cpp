// When a program's caller does all parts itself. The times are made up, so no test waits for a clock.
#include <cotan/run/worker_choice.hpp>
#include <thread>

#include "support.hpp"

using namespace std::chrono_literals;

namespace {

/// The mean time of so many runs, over that of the faster way.
double slowness(detail_::WorkerChoice& choice, std::chrono::microseconds alone, std::chrono::microseconds shared,
                int runs) {
  std::chrono::duration<double> total{};
  for (int i = 0; i < runs; ++i) {
    const std::chrono::microseconds run = (choice.is_alone() ? alone : shared) * (i % 97 == 0 ? 2 : 1);
    total += choice.is_alone() ? alone : shared;
    choice.count(run);
  }
  return total / runs / std::min(alone, shared);
}

}  // namespace

TEST_CASE("a program soon takes the faster way, whenever that changes, and trying the other costs little") {
  detail_::WorkerChoice choice(2);
  CHECK(slowness(choice, 60us, 135us, 50'000) < 1.03);
  CHECK(slowness(choice, 60us, 35us, 50'000) < 1.03);
  CHECK(slowness(choice, 60us, 135us, 2'000) < 1.03);
  detail_::WorkerChoice many(32);
  CHECK(slowness(many, 30s, 1s, 100'000) < 1.02);
}

TEST_CASE("alone, the caller does every part, and only while the scope lasts") {
  std::array<std::thread::id, 3> ids;
  {
    const detail_::WorkersScope scope(/*alone=*/true);
    CHECK_FALSE(scope.had_parts());
    detail_::run_parts(3, [&](int part) {
      std::this_thread::sleep_for(2ms);
      ids.at(part) = std::this_thread::get_id();
    });
    CHECK(scope.had_parts());
  }
  CHECK(std::ranges::count(ids, std::this_thread::get_id()) == 3);
  std::atomic<int> begun = 0;
  detail_::run_parts(2, [&](int) {  // which ends only if two threads meet
    ++begun;
    while (begun < 2) std::this_thread::yield();
  });
}
