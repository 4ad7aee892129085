#include <charconv>
#include <cotan/io/detail/encoding.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/tensors.hpp>

namespace cotan {
namespace detail_ {
namespace {

using Proto = onnx::TensorProto;

/// In the order of DType.
constexpr std::array codes{Proto::FLOAT, Proto::DOUBLE, Proto::FLOAT16, Proto::BFLOAT16, Proto::INT64, Proto::BOOL};

/// A model must not get to read other files. Where it is a link, as in Hugging Face's cache, its data may be a link
/// into the same folder.
std::filesystem::path beside(const std::filesystem::path& model, const std::filesystem::path& location) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  fs::path real = fs::weakly_canonical(folder / location);
  const fs::path inside = real.lexically_relative(folder);
  const bool linked_alike = !location.has_root_path() && std::count(location.begin(), location.end(), "..") == 0 &&
                            real.parent_path() == fs::canonical(model).parent_path();
  require(linked_alike || (!inside.empty() && *inside.begin() != ".."), "its data is in ", location.string(),
          ", outside the model's folder");
  return real;
}

std::string read_external(const Proto& proto, const std::filesystem::path& model, Index bytes) {
  std::map<std::string, std::string> fields;
  for (const auto& entry : proto.external_data()) fields[entry.key()] = entry.value();
  const auto number = [&](const char* key, Index fallback) {
    const std::string& text = fields[key];
    require(text.empty() || std::from_chars(text.data(), text.data() + text.size(), fallback).ec == std::errc(), "its ",
            key, " is '", text, "'");
    return fallback;
  };
  const std::string& location = fields["location"];
  require(!model.empty(), "its data is in another file");
  const std::filesystem::path path = beside(model, location);
  return about_file(location, [&] {
    InputFile file(path);
    file.skip(number("offset", 0));
    return file.read(number("length", bytes), "the tensor");
  });
}

template <class T>
std::string_view bytes_in(const google::protobuf::RepeatedField<T>& field) {
  return {reinterpret_cast<const char*>(field.data()), field.size() * sizeof(T)};
}

Tensor read_elements(const Proto& proto, const std::filesystem::path& model) {
  const std::optional<DType> dtype = dtype_from_onnx(proto.data_type());
  if (!dtype) fail("its dtype ", onnx_dtype_name(proto.data_type()), " is not supported");
  const Shape shape(std::span(proto.dims().data(), proto.dims().size()));
  const Encoding encoding = proto.data_type() == Proto::INT32 ? Encoding{'i', 4} : Encoding::of(*dtype);
  if (proto.data_location() == Proto::EXTERNAL)
    return decode(read_external(proto, model, element_count(shape) * encoding.width), shape, encoding);
  if (proto.has_raw_data()) return decode(proto.raw_data(), shape, encoding);
  if (dtype == DType::f32) return decode(bytes_in(proto.float_data()), shape, encoding);
  if (dtype == DType::f64) return decode(bytes_in(proto.double_data()), shape, encoding);
  if (proto.data_type() == Proto::INT64) return decode(bytes_in(proto.int64_data()), shape, encoding);
  std::string packed;  // every narrower element has an int32 of its own
  for (int i = 0; i < proto.int32_data_size(); ++i)
    packed += bytes_in(proto.int32_data()).substr(std::size_t{4} * i, encoding.width);
  return decode(packed, shape, encoding);
}

}  // namespace

std::optional<DType> dtype_from_onnx(Index code) {
  const auto* found = std::ranges::find(codes, code == Proto::INT32 ? Index{Proto::INT64} : code);
  return found == codes.end() ? std::nullopt : std::optional(static_cast<DType>(found - codes.begin()));
}

int dtype_to_onnx(DType dtype) { return codes.at(static_cast<std::size_t>(dtype)); }

std::string onnx_dtype_name(Index code) {
  return 0 <= code && code <= Proto::DataType_MAX ? Proto::DataType_Name(static_cast<Proto::DataType>(code))
                                                  : message("number ", code);
}

Tensor from_onnx(const Proto& proto, const std::filesystem::path& model) {
  try {
    return read_elements(proto, model);
  } catch (const std::exception& error) {
    fail("tensor '", proto.name(), "': ", error.what());
  }
}

Proto to_onnx(const Tensor& tensor) {
  Proto proto;
  proto.set_data_type(dtype_to_onnx(tensor.dtype()));
  proto.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
  proto.set_raw_data(std::string(bytes_of(tensor)));
  return proto;
}

bool is_one_number(const Tensor& tensor) {
  const std::string_view bytes = bytes_of(tensor);
  const std::size_t width = Type{tensor.dtype(), {}}.bytes();
  return tensor.size() > 0 && bytes.substr(width) == bytes.substr(0, bytes.size() - width);
}

void read_message(const std::filesystem::path& path, google::protobuf::MessageLite& message, const char* what) {
  InputFile file(path);
  require(file.left() < Index{1} << 31, "it has ", file.left(), " bytes, past the 2 GiB that an ONNX file can have");
  require(message.ParseFromString(file.read(file.left(), what)), "it is not ", what, ", or it is cut short");
}

}  // namespace detail_

Tensor read_onnx_tensor(const std::filesystem::path& path) {
  return detail_::about_file(path, [&] {
    onnx::TensorProto proto;
    detail_::read_message(path, proto, "an ONNX tensor");
    return detail_::from_onnx(proto);
  });
}

}  // namespace cotan
