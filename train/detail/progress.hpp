// The progress of one epoch, on standard error: a bar that redraws itself on a terminal, and plain lines elsewhere.
#pragma once

#include <chrono>
#include <cotan/engine/shape.hpp>
#include <functional>
#include <string>
#include <vector>

namespace cotan::detail_ {

class Progress {
 public:
  /// `first` of the `steps` were done before. Unless it is `shown`, it prints nothing.
  Progress(std::string label, Index steps, Index first, bool shown);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_line(); }

  /// Reports that `done` steps have had this mean loss, and that the last one took `samples`. It asks for the loss
  /// only when it draws.
  void update(Index done, Index samples, const std::function<double()>& mean_loss);
  void report_validation(const std::vector<std::pair<std::string, double>>& metrics);

 private:
  using Clock = std::chrono::steady_clock;

  /// So that whatever comes next, such as an error, starts on its own line.
  void end_line();

  std::string label_;
  Index steps_;
  Index first_;
  bool shown_;
  bool on_terminal_;
  bool line_open_ = false;
  Index samples_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_ = start_;
};

}  // namespace cotan::detail_
