#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

int run(int argc, char** argv, const std::string& description, const std::vector<Flag>& flags,
        const std::function<void()>& program) noexcept {
  try {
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
    } catch (const CLI::Success& help) {
      return app.exit(help);
    }
    program();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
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
