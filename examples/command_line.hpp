// The command line of the example programs: flags, --help, and an error as one line with a non-zero exit status.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

/// A name without dashes takes the arguments that are not flags.
struct Flag {
  std::string name;
  std::variant<bool*, std::int64_t*, std::string*, std::optional<std::string>*, std::vector<std::string>*> value;
  std::string help;
};

/// Reads the flags, runs `program`, and returns the exit status for `main`. A failed write to std::cout is an error.
int run(int argc, char** argv, const std::string& description, const std::vector<Flag>& flags,
        const std::function<void()>& program) noexcept;

/// Has Ctrl-C and SIGTERM call `handler`, which must be safe in a signal handler, rather than end the program. An empty
/// one puts that back.
void on_interrupt(std::function<void()> handler);
