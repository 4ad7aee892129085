#include <zlib.h>

#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/safetensors.hpp>
#include <nlohmann/json.hpp>

namespace cotan {
namespace {

using detail_::Encoding;
using Json = nlohmann::json;

constexpr const char* metadata_key = "__metadata__";

constexpr std::array<std::pair<std::string_view, Encoding>, 13> encodings{{
    {"F32", {'f', 4}},
    {"F64", {'f', 8}},
    {"F16", {'f', 2}},
    {"BF16", {'B', 2}},
    {"BOOL", {'b', 1}},
    {"I64", {'i', 8}},
    {"I32", {'i', 4}},
    {"I16", {'i', 2}},
    {"I8", {'i', 1}},
    {"U64", {'u', 8}},
    {"U32", {'u', 4}},
    {"U16", {'u', 2}},
    {"U8", {'u', 1}},
}};

/// Checkpoints and table models have a checksum for each tensor, in the metadata of the file but not of a TensorFile.
bool is_our_own(const TensorFile& file) {
  return file.metadata.contains("cotan.checkpoint") || file.metadata.contains("cotan.table");
}

std::string checksum_key(const std::string& tensor) { return "cotan.crc32." + tensor; }

std::string checksum_of(std::string_view bytes) {
  return std::to_string(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

struct Entry {
  std::string name;
  Encoding encoding;
  Shape shape;
  Index begin, end;
};

Dims sizes_in(const Json& entry, const char* field) {
  require(entry.contains(field) && entry[field].is_array(), "it has no ", field);
  Dims sizes;
  for (const Json& size : entry[field]) {
    require(size.is_number_unsigned() && size.get<std::uint64_t>() < std::uint64_t{1} << 62, "its ", field,
            " are not sizes");
    sizes.push_back(size);
  }
  return sizes;
}

Entry parse_entry(const std::string& name, const Json& entry) {
  try {
    const std::string dtype = entry.at("dtype");
    const auto* known = std::ranges::find(encodings, dtype, &decltype(encodings)::value_type::first);
    require(known != encodings.end(), "its dtype ", dtype, " is not supported");
    const Shape shape = sizes_in(entry, "shape");
    const Dims offsets = sizes_in(entry, "data_offsets");
    const Index needed = element_count(shape) * known->second.width;
    require(offsets.size() == 2 && offsets[1] - offsets[0] == needed, "its shape ", shape, " needs ", needed,
            " bytes, but its offsets are ", offsets);
    return {name, known->second, shape, offsets[0], offsets[1]};
  } catch (const std::exception& error) {
    fail("tensor '", name, "': ", error.what());
  }
}

std::map<std::string, Json> parse_header(detail_::InputFile& file) {
  constexpr std::uint64_t longest = 100'000'000;
  const std::string start = file.read(8, "a safetensors header");
  const auto length = static_cast<std::uint64_t>(detail_::decode(start, {1}, {'i', 8}).to_vector<Index>()[0]);
  require(!start.starts_with("PK\3\4"), "it is a zip archive, as torch.save writes: use safetensors.torch.save_file");
  require(length <= longest, "it is not a safetensors file: its header would have ", length, " bytes");
  // The parser searches an object each time that one inside it ends. So each entry is taken out as it ends.
  std::map<std::string, Json> header;
  auto entry = header.end();
  const auto take = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using enum Json::parse_event_t;
    require(depth <= 3 && (depth < 2 || event != object_start), "its header is nested too deeply");
    if (depth != 1 || event == object_start) return true;
    if (event != key && entry == header.end()) return event == array_start;  // the header is an array
    if (event == key) {
      require(!header.contains(parsed), "it has two tensors named ", parsed);
      entry = header.emplace(parsed, nullptr).first;
      return true;
    }
    require(event == object_end || (entry->first == metadata_key && parsed.is_null()), "tensor '", entry->first,
            "': it is not a JSON object");
    if (event == object_end) entry->second = std::move(parsed);
    return false;
  };
  require(Json::parse(file.read(static_cast<Index>(length), "its header"), take).is_object(),
          "its header is not a JSON object");
  return header;
}

}  // namespace

const Tensor& TensorFile::operator[](const std::string& name) const& {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("the file has no tensor '", name, "'");
  return found->second;
}

TensorFile read_safetensors(const std::filesystem::path& path) {
  return detail_::about_file(path, [&] {
    detail_::InputFile input(path);
    const std::map<std::string, Json> header = parse_header(input);
    TensorFile file;
    std::vector<Entry> entries;
    for (const auto& [name, value] : header) {
      if (name != metadata_key) {
        entries.push_back(parse_entry(name, value));
      } else if (!value.is_null()) {
        value.get_to(file.metadata);
      }
    }
    std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
    Index position = 0;
    for (const Entry& entry : entries) {
      require(entry.begin == position, "tensor '", entry.name, "' starts at ", entry.begin,
              ", but the data before it ends at ", position);
      position = entry.end;
      const std::string bytes = input.read(entry.end - entry.begin, "tensor '" + entry.name + "'");
      if (const auto stored = file.metadata.extract(checksum_key(entry.name)))
        require(stored.mapped() == checksum_of(bytes), "tensor '", entry.name, "' is damaged: its checksum differs");
      file.tensors.emplace(entry.name, detail_::decode(bytes, entry.shape, entry.encoding));
    }
    require(input.left() == 0, "it has ", input.left(), " bytes after its last tensor");
    return file;
  });
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  std::vector<std::string_view> parts(2);
  std::string text = detail_::about_file(path, [&] {
    require(!file.tensors.contains(metadata_key), "a tensor cannot be named ", metadata_key);
    Json header = Json::object();
    if (!file.metadata.empty()) header[metadata_key] = file.metadata;
    std::size_t position = 0;
    for (const Index width : {8, 4, 2, 1}) {  // the widest first, so that every tensor is aligned
      for (const auto& [name, tensor] : file.tensors) {
        if (size_of(tensor.dtype()) != width) continue;
        parts.push_back(detail_::bytes_of(tensor));
        header[name] = {{"dtype", std::ranges::find(encodings, Encoding::of(tensor.dtype()),
                                                    &decltype(encodings)::value_type::second)
                                      ->first},
                        {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                        {"data_offsets", {position, position + parts.back().size()}}};
        position += parts.back().size();
        if (is_our_own(file)) header[metadata_key][checksum_key(name)] = checksum_of(parts.back());
      }
    }
    return header.dump();
  });
  text.resize(detail_::round_up(std::ssize(text), 8), ' ');
  const Tensor length({}, {text.size()});
  parts[0] = detail_::bytes_of(length);
  parts[1] = text;
  detail_::write_file(path, parts);
}

}  // namespace cotan
