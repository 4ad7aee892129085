#include <cotan/engine/detail/system.hpp>
#include <cotan/engine/error.hpp>
#include <cotan/train/detail/progress.hpp>
#include <iomanip>
#include <iostream>
#include <utility>

namespace cotan::detail_ {

Progress::Progress(std::string label, Index steps, Index first, bool shown)
    : label_(std::move(label)),
      steps_(steps),
      first_(first),
      shown_(shown),
      on_terminal_(system::stderr_is_terminal()) {}

void Progress::end_line() {
  if (std::exchange(line_open_, false)) std::cerr << '\n';
}

void Progress::report_validation(const std::vector<std::pair<std::string, double>>& metrics) {
  if (!shown_ || metrics.empty()) return;
  end_line();
  std::string line = label_ + " validation";
  for (const auto& [name, value] : metrics) line += message("  ", name, " ", std::setprecision(4), value);
  std::cerr << line << '\n';
}

void Progress::update(Index done, Index samples, const std::function<double()>& mean_loss) {
  using namespace std::chrono_literals;
  if (!shown_) return;
  samples_ += samples;
  const bool finished = done == steps_;
  if (!finished && Clock::now() - drawn_ < (on_terminal_ ? 100ms : 5000ms)) return;
  const double loss = mean_loss();
  drawn_ = Clock::now();  // asking may have waited for a GPU

  constexpr Index width = 16;
  const Index filled = width * done / steps_;
  const double seconds = std::chrono::duration<double>(drawn_ - start_).count();
  const double left = seconds * static_cast<double>(steps_ - done) / static_cast<double>(done - first_);
  const std::string bar =
      on_terminal_ ? message(" [", std::string(filled, '#'), std::string(width - filled, '.'), "]") : "";
  const std::string line =
      message(label_, bar, " ", done, "/", steps_, "  loss ", std::setprecision(4), loss, std::fixed,
              std::setprecision(0), "  ", static_cast<double>(samples_) / seconds, " samples/s  ", std::setprecision(1),
              finished ? seconds : left, finished ? " s" : " s left");
  std::cerr << (on_terminal_ ? "\r" + line + "\x1b[K" : line + "\n") << std::flush;
  line_open_ = on_terminal_;
}

}  // namespace cotan::detail_
