// How many cores the system lets this process use.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <thread>
#include <vector>

namespace cotan::detail_ {

inline constexpr int most_threads = 1024;

struct Quota {
  double cores;
  std::uint64_t group;  ///< the inode of the control group, which is the same in every container of a host
};

/// Those of the process's control groups and their ancestors. `root` is the file system's.
std::vector<Quota> cpu_quotas(const std::filesystem::path& root = "/");

/// The tightest, rounded up to whole cores. A group is shared out evenly if `members` lists it for several processes.
std::optional<int> quota_of_cores(const std::filesystem::path& root = "/", std::span<const std::uint64_t> members = {});

/// The first of a list of positive integers, such as OMP_NUM_THREADS's "4, 2". There is none in any other text.
std::optional<int> first_thread_count(const char* list);

/// The cores of the process, within its quota.
int usable_cores();

/// A new thread inherits the cores of the one that started it. This gives it the process's.
void allow_all_cores(std::thread& thread);

}  // namespace cotan::detail_
