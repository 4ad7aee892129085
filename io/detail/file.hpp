// What the readers and writers of files share.
#pragma once

#include <cotan/engine/tensor.hpp>
#include <filesystem>
#include <fstream>
#include <optional>

namespace cotan::detail {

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

/// A tensor's elements, little-endian.
std::string_view bytes_of(const Tensor& tensor);

/// How a file stores an element. The kinds are NumPy's letters f, i, u and b, and B for bfloat16.
struct Encoding {
  char kind = 'f';
  Index width = 4;
  bool big_endian = false;

  static Encoding of(DType dtype);
  bool operator==(const Encoding&) const = default;
};

/// Without a `dtype`, integers of any width become i64. Bytes that do not fit the shape are an error that gives both
/// sizes.
Tensor decode(std::string_view bytes, const Shape& shape, const Encoding& encoding, std::optional<DType> dtype = {});

/// An NPY file's tensor, and what comes before the elements in one.
Tensor parse_npy(std::string_view bytes);
std::string npy_header(const Tensor& tensor);

}  // namespace cotan::detail
