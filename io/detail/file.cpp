#include <cotan/engine/detail/system.hpp>
#include <cotan/io/detail/file.hpp>
#include <optional>

namespace cotan::detail_ {
namespace {

void require_system(bool succeeded, const char* action) {
  if (!succeeded) fail("cannot ", action, " it: ", std::generic_category().message(errno));
}

using system::OpenFile;

void write_parts(const OpenFile& file, const std::vector<std::string_view>& parts) {
  require_system(file != nullptr, "write");
  for (const std::string_view part : parts)
    require_system(part.empty() || std::fwrite(part.data(), part.size(), 1, file.get()) == 1, "write");
  require_system(std::fflush(file.get()) == 0, "write");
}

/// The file that is to replace `target`, as in "target.0.part". It is locked while it is in use. So one that a killed
/// writer left behind can be told from another writer's, and is used again.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& target)
      : target_(std::filesystem::weakly_canonical(std::filesystem::absolute(target))) {
    require(std::filesystem::is_directory(target_.parent_path()), "its folder does not exist");
    using std::filesystem::perms;
    if (const std::filesystem::file_status old = std::filesystem::status(target_); exists(old)) {
      require(!is_directory(old), "it is a folder");
      mode_ = old.permissions();
      const perms writers = *mode_ & (perms::owner_write | perms::group_write | perms::others_write);
      require(writers != perms::none, "it is write-protected");  // renaming would not care, and nor would root
      require_system(system::may_write(target_), "write");
    }
    for (int number = 0; !file_; ++number) file_ = system::claim((path_ = target_) += message(".", number, ".part"));
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    if (!path_.empty()) std::filesystem::remove(path_, ignored);
  }

  void publish(const std::vector<std::string_view>& parts) {
    if (mode_) std::filesystem::permissions(path_, *mode_);
    write_parts(file_, parts);
    require_system(system::sync(file_.get()), "sync");
    const std::error_code error = system::replace(path_, target_);
    require(!error, "cannot replace it: ", error.message());
    path_.clear();
  }

 private:
  std::filesystem::path target_, path_;
  std::optional<std::filesystem::perms> mode_;
  OpenFile file_{nullptr, std::fclose};
};

}  // namespace

InputFile::InputFile(const std::filesystem::path& path) {
  std::error_code error;
  left_ = static_cast<Index>(std::filesystem::file_size(path, error));
  require(error != std::errc::not_supported, "cannot open it: it is not a regular file");
  require(!error, "cannot open it: ", error.message());
  stream_.open(path, std::ios::binary);
  require_system(stream_.is_open(), "open");
}

std::string InputFile::read(Index bytes, const std::string& what) {
  require(0 <= bytes && bytes <= left_, what, " needs ", static_cast<std::uint64_t>(bytes),
          " bytes, but the file has only ", left_, " left");
  std::string data(bytes, '\0');
  require_system(stream_.read(data.data(), bytes).good(), "read");
  left_ -= bytes;
  return data;
}

void InputFile::skip(Index bytes) {
  require(0 <= bytes && bytes <= left_, "the offset ", bytes, " is outside its ", left_, " bytes");
  stream_.seekg(bytes, std::ios::cur);
  left_ -= bytes;
}

void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts) {
  about_file(path, [&] {
    if (std::filesystem::is_other(path)) {  // a pipe or a device, which must not be replaced
      write_parts(system::open_to_write(path), parts);
    } else {
      Draft(path).publish(parts);
    }
  });
}

void prepare_to_write(const std::filesystem::path& path) {
  about_file(path, [&] { const Draft trial(path); });
}

}  // namespace cotan::detail_
