#include <zip.h>

#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/npz.hpp>
#include <list>

namespace cotan {
namespace {

constexpr std::string_view suffix = ".npy";

/// An archive in memory, so that files are read and written as all our others are.
class Archive {
 public:
  Archive(std::string_view bytes, int flags)
      : source_(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free),
        zip_(nullptr, zip_discard) {
    zip_.reset(source_ ? zip_open_from_source(source_.get(), flags, nullptr) : nullptr);
    require(zip_ != nullptr, "it is not a zip archive, or it is cut short");
    zip_source_keep(source_.get());  // the archive has taken one reference
  }

  std::vector<zip_stat_t> entries() const {
    std::vector<zip_stat_t> all(zip_get_num_entries(zip_.get(), 0));
    for (std::size_t i = 0; i < all.size(); ++i) check(zip_stat_index(zip_.get(), i, 0, &all[i]) == 0);
    return all;
  }

  /// It grows with what really comes out, and reads past the end, where the checksum is compared.
  std::string read(const zip_stat_t& entry) const {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(zip_.get(), entry.index, 0),
                                                                 zip_fclose);
    check(file != nullptr);
    std::string bytes;
    std::string block(1 << 16, 0);
    while (const zip_int64_t count = zip_fread(file.get(), block.data(), block.size())) {
      if (count < 0) fail(zip_file_strerror(file.get()));
      require(bytes.append(block, 0, count).size() <= entry.size, "it is longer than the archive says");
    }
    return bytes;
  }

  void add(const std::string& name, std::string bytes, bool compressed) {
    const std::string& kept = contents_.emplace_back(std::move(bytes));
    zip_source_t* source = zip_source_buffer(zip_.get(), kept.data(), kept.size(), 0);
    const zip_int64_t index = zip_file_add(zip_.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    check(index >= 0 && zip_set_file_compression(zip_.get(), index, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                                 compressed ? 6 : 0) == 0);
    constexpr zip_uint16_t start_of_1980 = 0x21;  // so that equal arrays give equal files
    check(zip_file_set_dostime(zip_.get(), index, 0, start_of_1980, 0) == 0);
  }

  std::string finish() {
    if (contents_.empty()) return std::string("PK\5\6").append(18, 0);  // libzip writes nothing for no entries
    check(zip_close(zip_.get()) == 0);
    std::ignore = zip_.release();
    zip_stat_t whole{};
    require(zip_source_stat(source_.get(), &whole) == 0 && zip_source_open(source_.get()) == 0,
            "the archive cannot be read back");
    std::string bytes(whole.size, 0);
    const zip_int64_t count = zip_source_read(source_.get(), bytes.data(), bytes.size());
    zip_source_close(source_.get());
    require(count == std::ssize(bytes), "the archive cannot be read back");
    return bytes;
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail(zip_strerror(zip_.get()));
  }

  std::list<std::string> contents_;  // libzip reads them when it closes
  std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> source_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_;
};

}  // namespace

std::map<std::string, Tensor> read_npz(const std::filesystem::path& path, const NpzOptions& options) {
  return detail_::about_file(path, [&] {
    detail_::InputFile file(path);
    const std::string bytes = file.read(file.left(), "the archive");
    require(!bytes.starts_with("\x93NUMPY"), "it holds one array: read it with read_npy");
    require(!bytes.empty(), "it is empty");
    const Archive archive(bytes, ZIP_RDONLY);
    std::vector<zip_stat_t> entries = archive.entries();
    std::erase_if(entries, [](const zip_stat_t& entry) {  // what a file manager adds
      return std::string_view(entry.name).ends_with('/') || std::string_view(entry.name).starts_with("__MACOSX/");
    });
    auto left = static_cast<zip_uint64_t>(std::max<Index>(options.max_bytes, 0));
    for (const zip_stat_t& entry : entries) {
      require(entry.size <= left, "its arrays unpack to more than the limit of ", options.max_bytes, " bytes");
      left -= entry.size;
    }
    std::map<std::string, Tensor> arrays;
    for (const zip_stat_t& entry : entries) {
      std::string name = entry.name;
      if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
      require(!arrays.contains(name), "two arrays are named '", name, "'");
      arrays.emplace(name, detail_::about_file(entry.name, [&] { return detail_::parse_npy(archive.read(entry)); }));
    }
    return arrays;
  });
}

void write_npz(const std::filesystem::path& path, const std::map<std::string, Tensor>& arrays,
               const NpzOptions& options) {
  const std::string bytes = detail_::about_file(path, [&] {
    Archive archive({}, ZIP_TRUNCATE);
    for (const auto& [name, given] : arrays) {
      require(name.find('\0') == std::string::npos, "an array's name holds a null character");
      const Tensor tensor = given.to(given.dtype() == DType::bf16 ? DType::f32 : given.dtype());
      archive.add(name + std::string(suffix), detail_::npy_header(tensor).append(detail_::bytes_of(tensor)),
                  options.compressed);
    }
    return archive.finish();
  });
  detail_::write_file(path, {bytes});
}

}  // namespace cotan
