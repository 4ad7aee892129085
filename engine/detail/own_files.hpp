// Tells cotan's files from a user's, so that an error names the user's line.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace cotan::detail_ {

/// `source` is the __FILE__ of a source in engine/. A compiler cache can make that a relative path, while the build
/// tree includes headers by their full paths, so both spellings of the root count.
inline bool inside_cotan(std::string_view file, std::string_view source) {
  if (file.find("include/cotan/") != std::string_view::npos) return true;  // an installed header
  const auto shares_root_with = [&](std::string_view known) {
    const std::string_view root = known.substr(0, known.rfind("engine/"));
    constexpr std::array entries{"engine/", "ops/", "compiler/", "run/",       "check/",
                                 "layers/", "io/",  "train/",    "xtensor.hpp"};
    return file.starts_with(root) &&
           std::ranges::any_of(entries, [&](const char* entry) { return file.substr(root.size()).starts_with(entry); });
  };
  return shares_root_with(source) || shares_root_with(__FILE__);
}

}  // namespace cotan::detail_
