#include <charconv>
#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/npy.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/run/program.hpp>

namespace cotan {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// The header is a Python dictionary, as in {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class Header {
 public:
  explicit Header(std::string text) : text_(std::move(text)) {
    std::erase_if(text_, [](char letter) { return letter == ' ' || letter == '\n'; });
    std::ranges::replace(text_, '"', '\'');
  }

  detail_::Encoding encoding() const {
    const std::string_view value = after("descr");
    const bool plain = value.size() >= 5 && value[0] == '\'' && value[4] == '\'' &&
                       std::string_view("<>|=").find(value[1]) != std::string_view::npos &&
                       std::string_view("fiub").find(value[2]) != std::string_view::npos;
    require(plain, "it holds something other than floats, integers or bools");
    return {value[2], value[3] - '0', value[1] == '>'};
  }

  bool fortran_order() const {
    const std::string_view value = after("fortran_order");
    require(value.starts_with("True") || value.starts_with("False"), "its fortran_order is neither True nor False");
    return value.starts_with("True");
  }

  Shape shape() const {
    std::string_view value = after("shape");
    require(value.starts_with('('), "its shape is not a tuple");
    Shape shape;
    for (value.remove_prefix(1); !value.starts_with(')');) {
      Index size = 0;
      const auto [end, error] = std::from_chars(value.begin(), value.end(), size);
      require(error == std::errc(), "its shape is not a tuple of sizes");
      shape.push_back(size);
      value = {end, value.end()};
      for (const char trailer : {'L', ','}) value.remove_prefix(value.starts_with(trailer) ? 1 : 0);  // L is Python 2's
    }
    return shape;
  }

 private:
  std::string_view after(const std::string& key) const {
    const std::size_t place = text_.find("'" + key + "':");
    require(place != std::string::npos, "its header has no ", key);
    return std::string_view(text_).substr(place + key.size() + 3);
  }

  std::string text_;
};

Dims reversed(Dims dims) {
  std::ranges::reverse(dims);
  return dims;
}

}  // namespace

Tensor detail_::parse_npy(std::string_view bytes) {
  const auto take = [&](Index count) {
    require(count <= std::ssize(bytes), "it is cut short: its header needs ", count, " bytes, and ", bytes.size(),
            " are left");
    const std::string_view part = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return part;
  };
  require(bytes.size() >= 8 && bytes.starts_with(magic), "it is not an NPY file");
  const char version = take(8)[6];
  require(1 <= version && version <= 3, "it has the unknown NPY version ", int{version});
  const Index width = version == 1 ? 2 : 4;
  const Header header{std::string(take(static_cast<Index>(decode(take(width), {}, {'u', width}).item())))};
  const Shape shape = header.fortran_order() ? reversed(header.shape()) : header.shape();
  Tensor stored = decode(bytes, shape, header.encoding());
  if (!header.fortran_order()) return stored;
  return evaluate(transpose(Graph().constant(std::move(stored)), reversed(all_axes(shape.size()))));
}

std::string detail_::npy_header(const Tensor& tensor) {
  const auto encoding = detail_::Encoding::of(tensor.dtype());
  std::string header = message("{'descr': '", encoding.width == 1 ? '|' : '<', encoding.kind, encoding.width,
                               "', 'fortran_order': False, 'shape': (");
  for (const Index size : tensor.shape()) header += std::to_string(size) + ",";
  header += "), }";
  constexpr Index before = 10;
  header.resize(detail_::round_up(before + std::ssize(header) + 1, 64) - before, ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                       static_cast<char>(header.size() / 256)};
  return std::string(magic) + version_and_length + header;
}

Tensor read_npy(const std::filesystem::path& path) {
  return detail_::about_file(path, [&] {
    detail_::InputFile file(path);
    const std::string start = file.read(std::min<Index>(file.left(), std::ssize(magic)), "its start");
    require(!start.starts_with("PK"), "it is a .npz archive: read it with read_npz, or unzip it");
    require(start == magic, "it is not an NPY file");
    return detail_::parse_npy(detail_::InputFile(path).read(file.left() + std::ssize(magic), "its data"));
  });
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  if (tensor.dtype() == DType::bf16) return write_npy(path, tensor.to(DType::f32));
  detail_::write_file(path, {detail_::npy_header(tensor), detail_::bytes_of(tensor)});
}

}  // namespace cotan
