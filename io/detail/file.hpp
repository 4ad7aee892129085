// Reading files with care for their sizes, and writing them atomically.
#pragma once

#include <cotan/engine/tensor.hpp>
#include <filesystem>
#include <fstream>

namespace cotan::detail_ {

/// Returns `action()`. An exception from it comes out as an Error that starts with the path.
template <class Action>
auto about_file(const std::filesystem::path& path, const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    fail(path.string(), ": ", error.what());
  }
}

/// A regular file. Its size is known, so no size that it claims is allocated unless the bytes are there.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  /// How many bytes have not been read.
  Index left() const { return left_; }
  /// `what` names the bytes in the error if there are too few.
  std::string read(Index bytes, const std::string& what);
  void skip(Index bytes);

 private:
  std::ifstream stream_;
  Index left_ = 0;
};

/// Writes and syncs a temporary file, and then renames it. So whatever happens, `path` is the old file or the new one.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

/// Fails now where `write_file` would for want of a folder or of permission, and clears away what killed writers left.
void prepare_to_write(const std::filesystem::path& path);

}  // namespace cotan::detail_
