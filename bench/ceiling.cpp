// Prints what this machine can do at best: a loop of nothing but multiply-adds, and one that only reads memory.
#include <algorithm>
#include <chrono>
#include <cotan/engine/error.hpp>
#include <cotan/engine/shape.hpp>
#include <future>
#include <iostream>
#include <numeric>
#include <xsimd/xsimd.hpp>

#include "command_line.hpp"

using cotan::Index;

namespace {

using Floats = xsimd::batch<float>;
using Buffer = std::vector<float, xsimd::aligned_allocator<float>>;
constexpr std::size_t chains = 12;  // which are independent, and so hide the latency

/// Runs `step(sum, i)` for each i below `count`, taking the sums in turn.
template <class Step>
void run_chains(std::size_t count, const Step& step) {
  Floats sums[chains];  // NOLINT(modernize-avoid-c-arrays): a std::array would not stay in registers
  std::iota(sums, sums + chains, Floats(0));
  for (std::size_t i = 0; i + chains <= count; i += chains) {
#pragma GCC unroll 12
    for (std::size_t k = 0; k < chains; ++k) sums[k] = step(sums[k], i + k);
  }
  Floats total(0);
#pragma GCC unroll 12
  for (const Floats sum : sums) total += sum;
  [[maybe_unused]] const volatile float used = total.get(0);
}

/// The median rate of `work`, which returns how much it has done, in thousands of millions a second.
template <class Work>
double rate_of(const Work& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> rates;
  for (const Clock::time_point end = Clock::now() + std::chrono::milliseconds(200); Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    const auto done = static_cast<double>(work());
    rates.push_back(done / std::chrono::duration<double, std::nano>(Clock::now() - start).count());
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

std::size_t multiply_and_add() {
  constexpr std::size_t count = chains << 14;
  run_chains(count, [](Floats sum, std::size_t) { return fma(sum, Floats(0.999F), Floats(1)); });
  return 2 * count * Floats::size;
}

std::size_t read_all(const Buffer& buffer) {
  run_chains(buffer.size() / Floats::size,
             [&](Floats sum, std::size_t i) { return sum + Floats::load_aligned(&buffer[i * Floats::size]); });
  return buffer.size() * sizeof(float);
}

void measure(Index threads, Index bytes) {
  cotan::require(0 < threads && threads <= 1024 && bytes / threads >= 4096, "each thread needs 4096 bytes");
  const auto on_all_threads = [&](const auto& rate) {
    std::vector<std::future<double>> rates(threads);
    for (std::future<double>& one : rates) one = std::async(std::launch::async, rate);
    double total = 0;
    for (std::future<double>& one : rates) total += one.get();
    return total;
  };
  const double gflops = on_all_threads([] { return rate_of(multiply_and_add); });
  const double gbytes = on_all_threads([=] {
    const Buffer buffer(bytes / threads / sizeof(float), 1);
    return rate_of([&] { return read_all(buffer); });
  });
  std::cout << R"({"gflops": )" << gflops << R"(, "gbytes": )" << gbytes << "}\n";
}

}  // namespace

int main(int argc, char** argv) {
  Index threads = 2;
  Index bytes = Index{1} << 28;
  return run(
      argc, argv, "Prints the machine's GFLOP/s in f32 and the GB/s that it reads, as JSON.",
      {{"--threads", &threads, "How many threads to use"}, {"--bytes", &bytes, "The memory that they read in all"}},
      [&] { measure(threads, bytes); });
}
