// Prints the median time of one step of each workload.
#include <chrono>
#include <cotan/train/mpi.hpp>
#include <iomanip>
#include <iostream>
#include <numeric>

#include "command_line.hpp"
#include "workloads.hpp"

using namespace cotan;

namespace {

struct Settings {
  std::vector<std::string> names;
  Index threads = default_threads();
  std::string device = "cpu";
  std::string isa = message(available_isas().back());
  std::string sizes = BENCH_SIZES;
  bool tf32 = false;
  bool json = false;
  bool profile = false;
};

struct Timing {
  double median_us = 0;
  double mean_us = 0;
  double p99_us = 0;
  Index arena_bytes = 0;
  Index live_bytes = 0;
  Team::Traffic traffic{};
};

/// Rank 0's clock decides when all stop.
Timing time_of(const Step& step, const Team& team, bool profile) {
  using Clock = std::chrono::steady_clock;
  for (int i = 0; i < 4; ++i) step.run();
  const Team::Traffic before = team.traffic();
  step.run();
  const Team::Traffic traffic{team.traffic().exchanges - before.exchanges, team.traffic().bytes - before.bytes};
  std::vector<double> times;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(1500);
  const auto has_time = [&] {
    return team.ranks() == 1 ? Clock::now() < end : team.broadcast(Tensor({}, {Clock::now() < end ? 1 : 0})).item() > 0;
  };
  while (has_time() || times.size() < 7) {
    const Clock::time_point start = Clock::now();
    step.run();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  const double mean = std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  const Timing timing{times[times.size() / 2], mean, times[times.size() * 99 / 100]};
  if (!step.program) return timing;
  if (profile) std::cerr << step.program().profile();
  return {timing.median_us, mean, timing.p99_us, step.program().arena_bytes(), step.program().live_bytes(), traffic};
}

Device device_of(const Settings& settings) {
  const bool cuda = device_named(settings.device).cuda;
  require(std::in_range<int>(settings.threads), settings.threads, " threads are too many");
  for (const Isa isa : available_isas()) {
    if (message(isa) == settings.isa)
      return {.threads = static_cast<int>(settings.threads), .isa = isa, .cuda = cuda, .tf32 = settings.tf32};
  }
  fail("this processor has no instruction set '", settings.isa, "'");
}

std::vector<Workload> selected(const std::vector<std::string>& names) {
  std::vector<Workload> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(workloads(), name, &Workload::name);
    require(found != workloads().end(), "there is no workload '", name, "': see --help");
    chosen.push_back(*found);
  }
  if (names.empty()) std::ranges::copy_if(workloads(), std::back_inserter(chosen), std::not_fn(&Workload::extra));
  return chosen;
}

void measure(const Settings& settings) {
  const Setting setting{device_of(settings), {.profile = settings.profile}, mpi_world(), settings.sizes};
  std::cout << std::fixed << std::setprecision(2);
  for (const Workload& workload : selected(settings.names)) {
    const auto time_in = [&](Layout layout) {
      return time_of(workload.prepare(setting, layout), setting.team, settings.profile);
    };
    const Timing nchw = time_in(Layout::channels_first);
    const Timing nhwc = workload.both_layouts ? time_in(Layout::channels_last) : nchw;
    const Timing best = std::ranges::min(nchw, nhwc, {}, &Timing::median_us);
    if (setting.team.rank() > 0) continue;
    if (settings.json) {
      std::cout << R"({"workload": ")" << workload.name << R"(", "step_us": )" << best.median_us;
      if (workload.both_layouts) std::cout << R"(, "nchw": )" << nchw.median_us << R"(, "nhwc": )" << nhwc.median_us;
      std::cout << R"(, "mean_us": )" << best.mean_us << R"(, "p99_us": )" << best.p99_us << R"(, "arena_bytes": )"
                << best.arena_bytes << R"(, "live_bytes": )" << best.live_bytes << R"(, "exchanges": )"
                << best.traffic.exchanges << R"(, "exchanged_bytes": )" << best.traffic.bytes << '}';
    } else {
      std::cout << std::left << std::setw(18) << workload.name << std::right << std::setw(12) << nchw.median_us
                << " us";
      if (workload.both_layouts) std::cout << " in NCHW, " << nhwc.median_us << " us in NHWC";
    }
    std::cout << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  std::string known;
  for (const Workload& workload : workloads()) known += " " + workload.name;
  return run(argc, argv, "Prints the median time of one step of each workload.",
             {{"workloads", &settings.names, "The first seven, unless some are named:" + known},
              {"--threads", &settings.threads, "The most threads to use"},
              {"--device", &settings.device, "Where to run: cpu or cuda"},
              {"--tf32", &settings.tf32, "Let a GPU multiply in TF32"},
              {"--isa", &settings.isa, "The instruction set of the kernels: baseline, avx2 or avx512"},
              {"--sizes", &settings.sizes, "A JSON file with the sizes of the networks from policy on"},
              {"--profile", &settings.profile, "Print the time of each op to standard error"},
              {"--json", &settings.json, "Print one JSON object a line"}},
             [&] { measure(settings); });
}
