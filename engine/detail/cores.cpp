#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cotan/engine/detail/cores.hpp>
#include <cotan/run/workers.hpp>
#include <fstream>
#include <vector>

#ifdef COTAN_WITH_THREADS
#include <omp.h>
#endif
#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#endif

namespace cotan::detail {
namespace {

/// Version 2 of control groups has both numbers in one file, and version 1 has a file for each. Infinite without a
/// limit, for which they have "max" and -1.
double quota_of_group(const std::filesystem::path& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

#if defined(COTAN_WITH_THREADS) && defined(__linux__)
/// The main thread speaks for the process. The set is empty if the system does not say.
cpu_set_t affinity_of_process() {
  cpu_set_t allowed{};
  sched_getaffinity(getpid(), sizeof allowed, &allowed);
  return allowed;
}

const cpu_set_t affinity_at_start = affinity_of_process();
#endif

}  // namespace

std::vector<Quota> cpu_quotas(const std::filesystem::path& root) {
  std::vector<Quota> quotas;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; getline(getline(getline(groups, id, ':'), controllers, ':'), path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A group's ancestors limit it too. In a container the mount itself is the group, whatever the path says.
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    for (const std::filesystem::path& name : std::filesystem::path(path)) {
      folder /= name.relative_path();
      const double cores = quota_of_group(folder);
      if (struct stat status{}; cores <= most_threads && stat(folder.string().c_str(), &status) == 0)
        quotas.push_back({cores, status.st_ino});
    }
  }
  return quotas;
}

std::optional<int> quota_of_cores(const std::filesystem::path& root, std::span<const std::uint64_t> members) {
  double cores = INFINITY;
  for (const Quota& quota : cpu_quotas(root))
    cores = std::min(cores, quota.cores / std::max(static_cast<double>(std::ranges::count(members, quota.group)), 1.0));
  return cores <= most_threads ? std::optional(static_cast<int>(std::ceil(cores))) : std::nullopt;
}

int usable_cores() {
#ifdef COTAN_WITH_THREADS
  static const int quota = quota_of_cores().value_or(most_threads);
#ifdef __linux__
  // With places, OpenMP has bound the main thread to one of them.
  if (const cpu_set_t allowed = affinity_of_process(); omp_get_num_places() == 0 && CPU_COUNT(&allowed) > 0)
    return std::min(CPU_COUNT(&allowed), quota);
#endif
  return std::min(omp_get_num_procs(), quota);
#else
  return 1;
#endif
}

void allow_all_cores([[maybe_unused]] std::thread& thread) {
#if defined(COTAN_WITH_THREADS) && defined(__linux__)
  cpu_set_t all{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cores(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data());
    for (const int core : cores) CPU_SET(core, &all);
  }
  if (CPU_COUNT(&all) == 0) all = affinity_of_process();
  if (CPU_COUNT(&all) == 1) CPU_OR(&all, &all, &affinity_at_start);  // the main thread has pinned itself
  pthread_setaffinity_np(thread.native_handle(), sizeof all, &all);
#endif
}

}  // namespace cotan::detail
