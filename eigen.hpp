// The bridge to Eigen. Element (i, j) stays element (i, j), though Eigen stores a matrix by columns and cotan by rows.
// It is the only public header that includes Eigen, and <cotan/cotan.hpp> does not include it.
#pragma once

#include <Eigen/Core>
#include <cotan/engine/tensor.hpp>

namespace cotan {

/// An Eigen matrix over the same memory. A vector is a column, and a number is 1 by 1.
template <class T>
auto as_matrix(const View<T>& view) {
  const Shape& shape = view.shape;
  require(shape.size() <= 2, "a matrix has at most two axes, not ", shape, ": reshape it first");
  using Matrix = Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>>(
      view.data(), shape.empty() ? 1 : shape[0], shape.size() < 2 ? 1 : shape[1]);
}

/// A copy of a matrix, an array or an expression's values. A type of vector, such as VectorXd, gives one axis.
template <class Expression>
Tensor to_tensor(const Eigen::DenseBase<Expression>& expression) {
  using Scalar = typename Expression::Scalar;
  using Element = std::conditional_t<std::is_integral_v<Scalar> && !std::is_same_v<Scalar, bool>, std::int64_t, Scalar>;
  Tensor tensor(Type{dtype_of<Element>(), {expression.rows(), expression.cols()}});
  as_matrix(tensor.view<Element>()) = expression.derived().matrix().template cast<Element>();
  return Expression::IsVectorAtCompileTime ? tensor.reshaped({tensor.size()}) : tensor;
}

/// A copy as a type of Eigen's, such as Matrix3f or VectorXd, with the elements converted. Sizes that the type fixes
/// must fit, but a vector may come from a row or from a column.
template <class Matrix = Eigen::MatrixXd>
Matrix to_matrix(const Tensor& tensor) {
  using Scalar = typename Matrix::Scalar;
  using Element = std::conditional_t<std::is_integral_v<Scalar>, std::int64_t, double>;
  Tensor converted = tensor.to(dtype_of<Element>());
  if (Matrix::IsVectorAtCompileTime && tensor.shape().contains(tensor.size()))
    converted = converted.reshaped(Matrix::ColsAtCompileTime == 1 ? Shape{tensor.size()} : Shape{1, tensor.size()});
  const auto matrix = as_matrix(converted.view<Element>());
  const auto fits = [](Index size, int fixed, int most) {
    return (fixed == Eigen::Dynamic || size == fixed) && (most == Eigen::Dynamic || size <= most);
  };
  require(fits(matrix.rows(), Matrix::RowsAtCompileTime, Matrix::MaxRowsAtCompileTime) &&
              fits(matrix.cols(), Matrix::ColsAtCompileTime, Matrix::MaxColsAtCompileTime),
          tensor.type(), " does not fit an Eigen type of ", Shape{Matrix::RowsAtCompileTime, Matrix::ColsAtCompileTime},
          ", where -1 is any size");
  return matrix.template cast<Scalar>();
}

}  // namespace cotan
