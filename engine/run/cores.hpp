// How many cores the system lets this process use.
#pragma once

#include <filesystem>
#include <optional>

namespace cotan::detail {

/// The tightest CPU quota of the process's control groups, rounded up to whole cores. `root` is the file system's.
std::optional<int> quota_of_cores(const std::filesystem::path& root = "/");

/// The cores of the process's affinity, within its quota.
int usable_cores();

/// Under OMP_PROC_BIND a new thread inherits the single place of the one that started it. This lets the calling thread
/// run in all of OpenMP's places.
void leave_openmp_place();

}  // namespace cotan::detail
