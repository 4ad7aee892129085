#include <zlib.h>

#include <cerrno>
#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/idx.hpp>
#include <system_error>

namespace cotan {
namespace {

#ifdef _WIN32
const auto open_gzip = gzopen_w;
#else
const auto open_gzip = gzopen;
#endif

/// zlib reads plain files as they are.
class File {
 public:
  explicit File(const std::filesystem::path& path) : file_(open_gzip(path.c_str(), "rb"), gzclose) {
    if (!file_) fail("cannot open it: ", std::generic_category().message(errno));
  }

  /// Up to `limit` bytes; fewer only at the end of the file.
  std::string read(Index limit) {
    constexpr Index chunk = 1 << 20;
    std::string bytes;
    for (int got = 1; got > 0 && std::ssize(bytes) < limit;) {
      const Index start = std::ssize(bytes);
      bytes.resize(std::min(limit, start + chunk));
      got = gzread(file_.get(), &bytes[start], bytes.size() - start);
      bytes.resize(start + std::max(got, 0));
      int status = Z_OK;
      gzerror(file_.get(), &status);  // now, because the next read may clear it
      if (status == Z_ERRNO) fail("cannot read it: ", std::generic_category().message(errno));
      require(status == Z_OK || status == Z_BUF_ERROR, "its gzip data is damaged");
      cut_short_ = cut_short_ || status == Z_BUF_ERROR;
    }
    return bytes;
  }

  /// Whether a gzip stream ended before its checksum.
  bool cut_short() const { return cut_short_; }

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  bool cut_short_ = false;
};

detail_::Encoding encoding_of(char code) {
  switch (code) {
    case 0x08: return {'u', 1, true};
    case 0x09: return {'i', 1, true};
    case 0x0b: return {'i', 2, true};
    case 0x0c: return {'i', 4, true};
    case 0x0d: return {'f', 4, true};
    case 0x0e: return {'f', 8, true};
    default: fail("it has the unknown IDX element type ", int{code});
  }
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path, DType dtype) {
  return detail_::about_file(path, [&] {
    File file(path);
    const std::string magic = file.read(4);
    require(magic.size() == 4 && magic[0] == 0 && magic[1] == 0, "it is not an IDX file");
    const detail_::Encoding encoding = encoding_of(magic[2]);
    const Index rank = static_cast<unsigned char>(magic[3]);
    const std::string sizes = file.read(4 * rank);
    require(std::ssize(sizes) == 4 * rank, "it ends inside its header");
    const Shape shape(detail_::decode(sizes, {rank}, {'u', 4, true}).to_vector<Index>());

    constexpr Index most_extra = 1 << 20;
    const Index expected = element_count(shape) * encoding.width;
    const std::string data = file.read(expected + most_extra);
    require(std::ssize(data) < expected + most_extra, "its shape ", shape, " needs ", expected,
            " bytes of data, but it has at least ", data.size());
    require(std::ssize(data) != expected || !file.cut_short(), "its gzip data ends before the checksum");
    return detail_::decode(data, shape, encoding, dtype);
  });
}

}  // namespace cotan
