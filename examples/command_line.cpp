#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <system_error>

namespace {

/// Stands behind std::cout, which by itself forgets why a write has failed.
class CheckedOutput : public std::streambuf {
 public:
  CheckedOutput() : usual_(std::cout.rdbuf(this)) {}
  CheckedOutput(const CheckedOutput&) = delete;
  CheckedOutput& operator=(const CheckedOutput&) = delete;
  ~CheckedOutput() override { std::cout.rdbuf(usual_); }  // NOLINT(bugprone-exception-escape): cout throws nothing

  /// Throws unless all that was printed has been written.
  void finish() {
    if (sync() != 0) throw std::system_error(cause_, std::generic_category(), "cannot write to standard output");
  }

 private:
  int overflow(int letter) override { return letter == EOF ? 0 : checked(std::putchar(letter)); }
  int sync() override { return checked(std::fflush(stdout)); }

  int checked(int result) {
    if (result == EOF && cause_ == 0) cause_ = errno;
    return cause_ == 0 ? result : EOF;
  }

  std::streambuf* usual_;
  int cause_ = 0;
};

}  // namespace

int run(int argc, char** argv, const std::string& description, const std::vector<Flag>& flags,
        const std::function<void()>& program) noexcept {
  try {
    CheckedOutput output;
    CLI::App app(description);
    app.allow_windows_style_options(false);  // an argument that starts with a slash is a path
    for (const Flag& flag : flags) {
      if (bool* const* on = std::get_if<bool*>(&flag.value)) {
        app.add_flag(flag.name, **on, flag.help);
      } else {
        std::visit([&](auto* value) { app.add_option(flag.name, *value, flag.help)->capture_default_str(); },
                   flag.value);
      }
    }
    try {
      app.parse(argc, argv);
      program();
    } catch (const CLI::Success& help) {
      app.exit(help);
    }
    output.finish();
    return 0;
  } catch (const std::exception& error) {
    std::string line = error.what();
    std::ranges::replace(line, '\n', ' ');  // it may quote the input
    std::cerr << "error: " << line << '\n';
    return 1;
  }
}

void on_interrupt(std::function<void()> handler) {
  static std::function<void()> current;
  const auto install = [](void (*action)(int)) {
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, action);
  };
  install(SIG_DFL);
  current = std::move(handler);
  if (current) install([](int) { current(); });
}
