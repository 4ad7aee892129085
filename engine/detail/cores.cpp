#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cotan/engine/detail/cores.hpp>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <vector>

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

// cotan does not link OpenMP. These are null unless the program around it does.
extern "C" {
[[gnu::weak]] int omp_get_num_places();
[[gnu::weak]] int omp_get_place_num_procs(int place);
[[gnu::weak]] void omp_get_place_proc_ids(int place, int* cores);
}
#endif

namespace cotan::detail_ {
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

#ifdef __linux__
/// The cores to which the program's OpenMP binds its threads, as under OMP_PROC_BIND. Without that, the set is empty.
cpu_set_t cores_of_places() {
  cpu_set_t all{};
  if (omp_get_num_places == nullptr || omp_get_place_num_procs == nullptr || omp_get_place_proc_ids == nullptr)
    return all;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cores(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data());
    for (const int core : cores) CPU_SET(core, &all);
  }
  return all;
}

/// The set is empty if the system does not say.
cpu_set_t affinity_of_main_thread() {
  cpu_set_t allowed{};
  sched_getaffinity(getpid(), sizeof allowed, &allowed);
  return allowed;
}

const cpu_set_t affinity_at_start = affinity_of_main_thread();

/// The main thread speaks for the process, unless OpenMP has bound it to one of its places.
cpu_set_t cores_of_process() {
  static const cpu_set_t places = cores_of_places();
  return CPU_COUNT(&places) > 0 ? places : affinity_of_main_thread();
}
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

std::optional<int> first_thread_count(const char* list) {
  if (list == nullptr) return {};
  char* rest = nullptr;
  const long count = std::strtol(list, &rest, 10);
  rest += std::strspn(rest, " \t\n\v\f\r");
  const bool is_list = count > 0 && (*rest == '\0' || (*rest == ',' && first_thread_count(rest + 1)));
  return is_list ? std::optional(static_cast<int>(std::min<long>(count, most_threads))) : std::nullopt;
}

int usable_cores() {
  static const int quota = quota_of_cores().value_or(most_threads);
#ifdef __linux__
  if (const cpu_set_t cores = cores_of_process(); CPU_COUNT(&cores) > 0) return std::min(CPU_COUNT(&cores), quota);
#endif
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, quota);
}

void allow_all_cores([[maybe_unused]] std::thread& thread) {
#ifdef __linux__
  cpu_set_t all = cores_of_process();
  if (CPU_COUNT(&all) == 1) CPU_OR(&all, &all, &affinity_at_start);  // the main thread has pinned itself
  pthread_setaffinity_np(thread.native_handle(), sizeof all, &all);
#endif
}

}  // namespace cotan::detail_
