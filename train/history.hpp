// What a fit measured, epoch by epoch.
#pragma once

#include <cotan/engine/shape.hpp>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace cotan {

struct History {
  /// "rate" at the end of the epoch and the training "loss": the mean over the epoch, or its sum if the loss is
  /// summed. With validation data, "validation loss" follows, and
  /// each metric as in "validation accuracy".
  std::vector<std::string> columns{};
  std::vector<std::vector<double>> rows{};
  /// With validation data, the row with the lowest validation loss.
  std::optional<Index> best{};

  Index epochs() const { return std::ssize(rows); }
  /// A column by its name.
  std::vector<double> operator[](std::string_view name) const;

  void write_csv(const std::filesystem::path& path) const;
  /// Learning curves: one chart for the losses, and one for each metric.
  void write_svg(const std::filesystem::path& path) const;
};

}  // namespace cotan
