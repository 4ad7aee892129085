// All that cotan asks of the operating system beyond standard C++, for POSIX and for Windows. Only the usable
// cores are elsewhere, in engine/detail/cores.hpp.
#pragma once

#include <atomic>
#include <cotan/engine/shape.hpp>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <thread>

namespace cotan::detail_::system {

/// Null if there is no room. Large blocks ask for huge pages.
std::byte* allocate(Index bytes);
void release(std::byte* block);

/// The thread has the process's priority if it may, and leaves signals to the program's own threads, but for those of
/// its own faults. If it is joinable, join it before its code is unloaded.
std::thread start_thread(const std::function<void()>& work);
/// Whether a thread that the caller starts would need a privilege to get back to the process's priority.
bool hands_on_low_priority();
void in_forked_children(void (*action)());

/// As std::atomic's, which lose wake-ups in MinGW's GCC 12. A wait can end early.
void wait(std::atomic<int>& value, int seen);
void notify_all(std::atomic<int>& value);

bool stderr_is_terminal();

/// As a shell would, with *, ? and [...].
bool matches_pattern(const std::string& pattern, const std::string& text);

/// If these fail, errno says why.
using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
OpenFile open_to_write(const std::filesystem::path& path);
bool may_write(const std::filesystem::path& path);
/// Waits until the bytes are on the disk.
bool sync(std::FILE* file);

/// Creates or empties a file, and keeps other writers off it while it is open. It is null if one of those has it.
OpenFile claim(const std::filesystem::path& path);

/// Renames a file over another, at once and for good.
std::error_code replace(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace cotan::detail_::system
