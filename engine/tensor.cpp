#include <cotan/engine/tensor.hpp>

namespace cotan {

double Tensor::at(Index flat) const {
  require(0 <= flat && flat < size(), "element ", flat, " is outside ", type_);
  return on_dtype(dtype(), [&]<class T>(T) { return convert<double>(view<T>()[flat]); });
}

double Tensor::item() const {
  require(size() == 1, "item() needs one element, not ", type_);
  return at(0);
}

Tensor Tensor::to(DType dtype) const {
  return on_dtype(type_.dtype, [&]<class T>(T) {
    return generate({dtype, shape()}, [values = view<T>()](Index i) { return values[i]; });
  });
}

Tensor Tensor::reshaped(const Shape& shape) const {
  require(element_count(shape) == size(), "cannot reshape ", type_, " to ", shape);
  Tensor result = *this;
  result.type_.shape = shape;
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ && std::equal(data(), data() + type_.bytes(), other.data());
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  constexpr Index shown = 24;
  stream << tensor.type() << " {";
  for (Index i = 0; i < std::min(tensor.size(), shown); ++i) stream << (i > 0 ? ", " : "") << tensor.at(i);
  return stream << (tensor.size() > shown ? ", ...}" : "}");
}

Tensor full(const Shape& shape, double value, DType dtype) {
  return generate({dtype, shape}, [=](Index) { return value; });
}

Tensor zeros(const Shape& shape, DType dtype) { return Tensor(Type{dtype, shape}); }

Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

}  // namespace cotan
