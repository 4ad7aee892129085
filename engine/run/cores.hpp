// How many cores the system lets this process use.
#pragma once

#include <filesystem>
#include <optional>
#include <thread>

namespace cotan::detail {

/// The tightest CPU quota of the process's control groups, rounded up to whole cores. `root` is the file system's.
std::optional<int> quota_of_cores(const std::filesystem::path& root = "/");

/// The cores of the process's affinity, within its quota.
int usable_cores();

/// A new thread inherits the cores of the one that started it. This gives it the process's, or all of OpenMP's places.
void allow_all_cores(std::thread& thread);

}  // namespace cotan::detail
