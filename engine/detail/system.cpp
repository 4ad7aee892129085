#include <fcntl.h>

#include <cotan/engine/detail/system.hpp>
#include <cotan/engine/error.hpp>
#include <cotan/engine/memory.hpp>

#ifdef _WIN32
#include <io.h>
#include <windows.h>

#include <regex>
#else
#include <fnmatch.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#endif

namespace cotan::detail_::system {

#ifdef _WIN32

std::byte* allocate(Index bytes) { return static_cast<std::byte*>(_aligned_malloc(bytes, cache_line)); }
void release(std::byte* block) { _aligned_free(block); }

// A DLL's destructors run under the loader lock, which a thread needs in order to end, so joining it there would hang.
// Instead a DLL stays loaded until the process exits, which ends its threads wherever they are. So they are not
// std::threads: MinGW's hold a lock as they start and end, for which the exit would then wait.
// A new thread has the process's priority anyway.
std::thread start_thread(const std::function<void()>& work) {
  using Work = std::function<void()>;
  static const wchar_t in_this_module = 0;
  HMODULE pinned = nullptr;
  if (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, &in_this_module,
                         &pinned) == 0)
    return {};
  if (pinned == GetModuleHandleW(nullptr)) return std::thread(work);  // the program itself
  const auto run = [](void* given) -> DWORD {
    const std::unique_ptr<Work> own(static_cast<Work*>(given));
    (*own)();
    return 0;
  };
  auto copy = std::make_unique<Work>(work);
  if (const HANDLE thread = CreateThread(nullptr, 0, run, copy.get(), 0, nullptr)) {
    std::ignore = copy.release();
    CloseHandle(thread);
  }
  return {};
}

bool hands_on_low_priority() { return false; }
void in_forked_children(void (*)()) {}

void wait(std::atomic<int>& value, int seen) { WaitOnAddress(&value, &seen, sizeof seen, INFINITE); }
void notify_all(std::atomic<int>& value) { WakeByAddressAll(&value); }

bool stderr_is_terminal() { return _isatty(_fileno(stderr)) != 0; }

bool matches_pattern(const std::string& pattern, const std::string& text) {
  std::string expression = std::regex_replace(pattern, std::regex(R"([.^$+(){}|])"), R"(\$&)");
  for (const auto& [from, to] : {std::pair(R"(\*)", ".*"), {R"(\?)", "."}, {R"(\[(!|\\\^))", "[^"}})
    expression = std::regex_replace(expression, std::regex(from), to);
  return std::regex_match(text, std::regex(expression));
}

OpenFile open_to_write(const std::filesystem::path& path) { return {_wfopen(path.c_str(), L"wb"), std::fclose}; }
bool may_write(const std::filesystem::path& path) { return _waccess(path.c_str(), W_OK) == 0; }
bool sync(std::FILE* file) { return _commit(_fileno(file)) == 0; }

OpenFile claim(const std::filesystem::path& path) {
  const HANDLE handle = CreateFileW(path.c_str(), GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                    CREATE_ALWAYS, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (handle != INVALID_HANDLE_VALUE)
    return {_fdopen(_open_osfhandle(reinterpret_cast<std::intptr_t>(handle), _O_WRONLY), "wb"), std::fclose};
  const auto cause = static_cast<int>(GetLastError());
  require(cause == ERROR_SHARING_VIOLATION || GetFileAttributesW(path.c_str()) != INVALID_FILE_ATTRIBUTES,
          "cannot write in its folder: ", std::system_category().message(cause));
  return {nullptr, std::fclose};
}

// Windows does not replace a file while someone has it open, as a reader, another writer or a virus scanner may.
std::error_code replace(const std::filesystem::path& from, const std::filesystem::path& to) {
  for (int tries = 200; MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) == 0;
       Sleep(10)) {
    const auto cause = static_cast<int>(GetLastError());
    if (--tries == 0 || (cause != ERROR_ACCESS_DENIED && cause != ERROR_SHARING_VIOLATION))
      return {cause, std::system_category()};
  }
  return {};
}

#else

// Not aligned_alloc: glibc's looks for a free block that is larger than the one it gives, and so cannot use that one
// again. Between long-lived neighbours, such as the nodes of a growing graph, each block would be lost for good.
std::byte* allocate(Index bytes) {
  constexpr Index huge_page = 2 << 20;
  const Index alignment = bytes >= huge_page ? huge_page : cache_line;
  const Index size = round_up(bytes, alignment);
  auto* const whole = static_cast<std::byte*>(std::malloc(size + alignment));
  if (whole == nullptr) return nullptr;
  std::byte* const block = whole + alignment - reinterpret_cast<std::uintptr_t>(whole) % alignment;
  reinterpret_cast<std::byte**>(block)[-1] = whole;                 // malloc's own alignment leaves room for this
#ifdef MADV_HUGEPAGE
  if (alignment == huge_page) madvise(block, size, MADV_HUGEPAGE);  // a refusal does not matter
#endif
  return block;
}

void release(std::byte* block) { std::free(reinterpret_cast<std::byte**>(block)[-1]); }

// A thread inherits the signal mask of the one that starts it. To block the signal of a fault is undefined: Linux then
// ends the process without calling its handler.
std::thread start_thread(const std::function<void()>& work) {
  sigset_t blocked{};
  sigset_t outer{};
  sigfillset(&blocked);
  for (const int fault : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &outer);
  const auto restore = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<const sigset_t, decltype(restore)> restored(&outer);
#ifdef __linux__  // where each thread has its own nice value and policy, and the main thread's are the process's
  std::thread thread([work] {
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, getpid()));
    work();
  });
  if (sched_param priority{}; sched_getparam(getpid(), &priority) == 0)
    pthread_setschedparam(thread.native_handle(), sched_getscheduler(getpid()), &priority);
  return thread;
#else
  return std::thread(work);
#endif
}

bool hands_on_low_priority() {
#ifdef __linux__
  return getpriority(PRIO_PROCESS, 0) > getpriority(PRIO_PROCESS, getpid()) ||
         (sched_getscheduler(0) == SCHED_IDLE && sched_getscheduler(getpid()) != SCHED_IDLE);
#else
  return false;
#endif
}

void in_forked_children(void (*action)()) { pthread_atfork(nullptr, nullptr, action); }

void wait(std::atomic<int>& value, int seen) { value.wait(seen); }
void notify_all(std::atomic<int>& value) { value.notify_all(); }

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

bool matches_pattern(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

OpenFile open_to_write(const std::filesystem::path& path) { return {std::fopen(path.c_str(), "wb"), std::fclose}; }
bool may_write(const std::filesystem::path& path) { return access(path.c_str(), W_OK) == 0; }
bool sync(std::FILE* file) { return fsync(fileno(file)) == 0; }

OpenFile claim(const std::filesystem::path& path) {
  struct stat named {};
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (const int cause = errno; descriptor < 0 && lstat(path.c_str(), &named) != 0)
    fail("cannot write in its folder: ", std::generic_category().message(cause));
  OpenFile file(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"), std::fclose);
  struct stat opened {};  // its last writer may have renamed it since
  const bool is_ours = file && (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
                       fstat(descriptor, &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
                       opened.st_ino == named.st_ino;
  if (!is_ours) return {nullptr, std::fclose};
  if (ftruncate(descriptor, 0) != 0) fail("cannot write it: ", std::generic_category().message(errno));
  return file;
}

std::error_code replace(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) return {errno, std::generic_category()};
  const OpenFile folder(std::fopen(to.parent_path().c_str(), "r"), std::fclose);
  if (folder) sync(folder.get());  // some file systems cannot, and the file is whole either way
  return {};
}

#endif

}  // namespace cotan::detail_::system
