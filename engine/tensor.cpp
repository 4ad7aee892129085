#include <cotan/engine/tensor.hpp>

namespace cotan {

Index detail_::flat_position(const Shape& shape, std::initializer_list<Index> positions) {
  require(std::ssize(positions) == shape.size(), "an element of ", shape, " needs ", shape.size(), " positions, not ",
          positions.size());
  Index flat = 0;
  const Index* size = shape.begin();
  for (const Index position : positions) {
    if (position < -*size || position >= *size) fail("element ", Dims(positions), " is outside ", shape);
    flat = flat * *size + (position < 0 ? position + *size : position);
    ++size;
  }
  return flat;
}

Tensor::Tensor(const Shape& shape, std::initializer_list<detail_::Number> values) {
  const auto has = [&](DType dtype) { return std::ranges::count(values, dtype, &detail_::Number::dtype) > 0; };
  std::vector<double> reals;
  std::vector<Index> wholes;
  for (const detail_::Number& number : values) {
    reals.push_back(number.real);
    wholes.push_back(number.whole);
  }
  *this = has(DType::f64) || has(DType::f32) ? Tensor(shape, reals).to(has(DType::f64) ? DType::f64 : DType::f32)
                                             : Tensor(shape, wholes);
}

double Tensor::at(Index flat) const {
  require(0 <= flat && flat < size(), "element ", flat, " is outside ", type_);
  return on_dtype(dtype(), [&]<class T>(T) { return convert<double>(view<T>()[flat]); });
}

const Tensor Tensor::operator[](Index position) const {  // NOLINT(readability-const-return-type): as declared
  require(rank() > 0, type_, " has no axis");
  const Index first = detail_::flat_position({size(0)}, {position});
  Tensor part(Type{dtype(), shape().slice(1, rank())});
  std::copy_n(data() + first * part.type_.bytes(), part.type_.bytes(), part.data());
  return part;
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

Tensor full(const Shape& shape, double value, DType dtype) {
  return generate({dtype, shape}, [=](Index) { return value; });
}

Tensor zeros(const Shape& shape, DType dtype) { return Tensor(Type{dtype, shape}); }

Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

}  // namespace cotan
