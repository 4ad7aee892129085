// A tensor is a value: dense row-major elements on the host, which copying copies. Tensors carry data into and out of
// programs; arithmetic is done on the Vars of a graph.
#pragma once

#include <concepts>
#include <cotan/engine/error.hpp>
#include <cotan/engine/memory.hpp>
#include <cotan/engine/type.hpp>
#include <utility>

namespace cotan {

namespace detail_ {

/// Where an element lies in row-major order. It needs a position inside each axis; a negative one counts from the end.
Index flat_position(const Shape& shape, std::initializer_list<Index> positions);

/// One of a list of numbers whose types differ.
struct Number {
  Number(std::integral auto integer) : dtype(DType::i64), real(static_cast<double>(integer)), whole(integer) {}
  Number(float number) : dtype(DType::f32), real(number) {}
  Number(double number) : dtype(DType::f64), real(number) {}

  DType dtype;
  double real;
  Index whole = 0;
};

}  // namespace detail_

/// Borrowed dense row-major elements: a std::span that also knows its shape.
template <class T>
struct View : std::span<T> {
  Shape shape;

  /// Asking for another element type than `type` has is an error.
  View(std::conditional_t<std::is_const_v<T>, const void, void>* elements, const Type& type)
      : std::span<T>(static_cast<T*>(elements), type.size()), shape(type.shape) {
    require(type.dtype == dtype_of<T>(), "cannot view ", type, " as ", dtype_of<T>());
  }

  /// The element with a position on each axis. A negative one counts from the end.
  T& operator()(std::integral auto... positions) const {
    return (*this)[detail_::flat_position(shape, {static_cast<Index>(positions)...})];
  }
};

class Tensor {
 public:
  /// No elements: f32[0].
  Tensor() = default;

  /// Zeros.
  explicit Tensor(const Type& type) : type_(type), memory_(type.bytes()) {}

  /// A copy of `values`, whose type gives the dtype. Any integer type gives i64.
  template <class Values, class T = std::remove_cv_t<typename Values::value_type>>
  Tensor(const Shape& shape, const Values& values) {
    using Element = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, std::int64_t, T>;
    require(std::ssize(values) == element_count(shape), "shape ", shape, " needs ", element_count(shape),
            " values, not ", std::size(values));
    *this = Tensor(Type{dtype_of<Element>(), shape});
    std::copy(std::begin(values), std::end(values), view<Element>().begin());
  }
  template <class T>
  Tensor(const Shape& shape, std::initializer_list<T> values) : Tensor(shape, std::span(values)) {}
  /// A list such as {1, 0.5, 2} has the type that C++ gives the sum of its numbers.
  Tensor(const Shape& shape, std::initializer_list<detail_::Number> values);

  Tensor(const Tensor& other) : Tensor(other.type_) { std::copy_n(other.data(), type_.bytes(), data()); }
  Tensor(Tensor&& other) noexcept { swap(other); }  // NOLINT(bugprone-exception-escape): the shape [0] is valid
  Tensor& operator=(Tensor other) noexcept {
    swap(other);
    return *this;
  }
  ~Tensor() = default;

  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int rank() const { return type_.rank(); }
  Index size() const { return type_.size(); }
  Index size(Index axis) const { return shape()[axis]; }

  std::byte* data() { return memory_.data(); }
  const std::byte* data() const { return memory_.data(); }

  template <class T>
  View<T> view() & {
    return {data(), type_};
  }
  template <class T>
  View<const T> view() const& {
    return {data(), type_};
  }
  template <class T>
  void view() && = delete;  // it would dangle: use to_vector

  /// The elements in row-major order, converted to T.
  template <class T = double>
  std::vector<T> to_vector() const {
    const Tensor converted = to(dtype_of<T>());
    const View<const T> values = converted.view<T>();
    return {values.begin(), values.end()};
  }

  /// Element number `flat` in row-major order.
  double at(Index flat) const;

  /// The element with a position on each axis. A negative one counts from the end. To write it: `view<T>()(i, j) = x`.
  double operator()(std::integral auto... positions) const {
    return at(detail_::flat_position(shape(), {static_cast<Index>(positions)...}));
  }
  double at(Index first, Index second, std::integral auto... others) const { return (*this)(first, second, others...); }

  /// A copy of one position of the first axis, which is dropped.
  const Tensor operator[](Index position) const;  // NOLINT(readability-const-return-type): t[0] = u must not compile

  /// The only element.
  double item() const;

  Tensor to(DType dtype) const;
  Tensor reshaped(const Shape& shape) const;

  /// The same type and the same bits.
  bool operator==(const Tensor& other) const;

 private:
  void swap(Tensor& other) noexcept {
    std::swap(type_, other.type_);
    std::swap(memory_, other.memory_);
  }

  Type type_{DType::f32, {0}};
  detail_::Memory memory_;
};

/// The type and the elements, as in "f32[2] {1, 2}", with a line for each row of a matrix. Of more than 1,000 elements
/// it shows three at each end of each axis, as NumPy does. The stream's format for numbers applies.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

template <class T>
std::ostream& operator<<(std::ostream& stream, const View<T>& view) {
  return stream << Tensor(view.shape, view);
}

/// A tensor whose element number i is `value(i)`.
template <class Function>
Tensor generate(const Type& type, const Function& value) {
  Tensor tensor(type);
  on_dtype(type.dtype, [&]<class T>(T) {
    Index i = 0;
    for (T& element : tensor.view<T>()) element = convert<T>(value(i++));
  });
  return tensor;
}

Tensor full(const Shape& shape, double value, DType dtype = DType::f32);
Tensor zeros(const Shape& shape, DType dtype = DType::f32);
Tensor ones(const Shape& shape, DType dtype = DType::f32);

}  // namespace cotan
