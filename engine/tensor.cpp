#include <cotan/engine/counter.hpp>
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

Tensor randn(const Shape& shape, std::uint64_t seed, DType dtype) {
  constexpr Index together = 64;  // draws, so that their loop is vectorized
  const Stream stream(seed);
  std::array<std::uint64_t, together> bits{};
  std::array<double, together> draws{};
  return generate({dtype, shape}, [&](Index i) {
    if (i % together == 0) {
      for (Index k = 0; k < together; ++k) bits[k] = stream.bits(i + k);
      std::ranges::transform(bits, draws.begin(), [](std::uint64_t word) { return Stream::normal_of(word); });
    }
    return draws[i % together];
  });
}

Tensor rand_uniform(const Shape& shape, double low, double high, std::uint64_t seed, DType dtype) {
  return generate({dtype, shape},
                  [=, stream = Stream(seed)](Index i) { return low + (high - low) * stream.uniform(i); });
}

Tensor rand_integers(const Shape& shape, Index bound, std::uint64_t seed) {
  require(bound > 0, "rand_integers: the bound must be positive, not ", bound);
  return generate({DType::i64, shape}, [=, stream = Stream(seed)](Index i) { return stream.below(bound, i); });
}

}  // namespace cotan
