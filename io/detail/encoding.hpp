// Tensors as the bytes that files hold.
#pragma once

#include <cotan/engine/tensor.hpp>
#include <optional>

namespace cotan::detail_ {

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

}  // namespace cotan::detail_
