#include <cotan/io/detail/encoding.hpp>
#include <cstring>

namespace cotan::detail_ {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Stored, class Element = std::int64_t>
Tensor decode_as(std::string_view bytes, const Shape& shape, bool big_endian, std::optional<DType> dtype) {
  return generate({dtype.value_or(dtype_of<Element>()), shape}, [&](Index i) {
    std::array<char, sizeof(Stored)> word{};
    std::memcpy(word.data(), &bytes[i * word.size()], word.size());
    if (big_endian) std::ranges::reverse(word);
    const auto stored = std::bit_cast<Stored>(word);
    if constexpr (std::is_same_v<Stored, std::uint64_t>)
      require(std::in_range<Element>(stored), "the number ", stored, " does not fit i64");
    return static_cast<Element>(stored);
  });
}

}  // namespace

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), static_cast<std::size_t>(tensor.type().bytes())};
}

Encoding Encoding::of(DType dtype) {
  constexpr std::string_view kinds = "fffBib";  // in the order of DType
  return {kinds.at(static_cast<std::size_t>(dtype)), size_of(dtype)};
}

Tensor decode(std::string_view bytes, const Shape& shape, const Encoding& encoding, std::optional<DType> dtype) {
  struct Decoder {
    char kind;
    Index width;
    Tensor (*decode)(std::string_view, const Shape&, bool, std::optional<DType>);
  };
  static constexpr std::array<Decoder, 13> decoders{{
      {'f', 2, decode_as<Half, Half>},
      {'f', 4, decode_as<float, float>},
      {'f', 8, decode_as<double, double>},
      {'B', 2, decode_as<BFloat16, BFloat16>},
      {'b', 1, decode_as<std::uint8_t, bool>},
      {'i', 1, decode_as<std::int8_t>},
      {'i', 2, decode_as<std::int16_t>},
      {'i', 4, decode_as<std::int32_t>},
      {'i', 8, decode_as<std::int64_t>},
      {'u', 1, decode_as<std::uint8_t>},
      {'u', 2, decode_as<std::uint16_t>},
      {'u', 4, decode_as<std::uint32_t>},
      {'u', 8, decode_as<std::uint64_t>},
  }};
  for (const Decoder& decoder : decoders) {
    if (decoder.kind != encoding.kind || decoder.width != encoding.width) continue;
    const Index needed = element_count(shape) * encoding.width;
    require(std::ssize(bytes) == needed, "its shape ", shape, " needs ", needed, " bytes of data, but it has ",
            bytes.size());
    return decoder.decode(bytes, shape, encoding.big_endian, dtype);
  }
  fail("its element type ", encoding.kind, encoding.width, " is not supported");
}

}  // namespace cotan::detail_
