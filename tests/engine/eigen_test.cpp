#include <cotan/eigen.hpp>

#include "support.hpp"

TEST_CASE("Eigen's element (i, j) is a tensor's, in either storage order") {
  const Tensor expected = tensor({2, 3}, {1, 2, 3, 4, 5, 6}, DType::f64);
  const Eigen::Matrix<double, 2, 3> by_columns{{1, 2, 3}, {4, 5, 6}};
  const Eigen::Matrix<double, 2, 3, Eigen::RowMajor> by_rows = by_columns;
  CHECK(to_tensor(by_columns) == expected);
  CHECK(to_tensor(by_rows) == expected);
  CHECK(to_matrix(expected) == by_columns);
  CHECK(to_matrix<Eigen::Matrix<float, 2, 3, Eigen::RowMajor>>(expected) == by_rows.cast<float>());
  CHECK(as_matrix(expected.view<double>()) == by_columns);
  CHECK(to_tensor(by_columns.rightCols(2).transpose().array() * 2) == tensor({2, 2}, {4, 10, 6, 12}, DType::f64));
  CHECK_FAILS("f64[2,3] does not fit an Eigen type of [3,2]", to_matrix<Eigen::Matrix<double, 3, 2>>(expected));
  CHECK_FAILS("does not fit", to_matrix<Eigen::VectorXd>(expected));
  CHECK_FAILS("at most two axes", to_matrix(zeros({2, 2, 2})));
}

TEST_CASE("an Eigen vector has one axis") {
  const Eigen::Matrix2d m{{1, 2}, {3, 4}};
  CHECK(to_tensor(m.row(1)) == Tensor({2}, {3.0, 4.0}));
  CHECK(to_tensor(Eigen::Vector2i(1, 2)) == Tensor({2}, {1, 2}));
  CHECK(to_matrix<Eigen::Vector2d>(tensor({1, 2}, {1, 2})) == Eigen::Vector2d(1, 2));
  CHECK(to_matrix<Eigen::RowVectorXd>(tensor({2}, {1, 2})) == m.row(0));

  const Var x = Graph().input("x", {2}, DType::f64);
  const Var a = x.graph().input("a", {2, 2}, DType::f64);
  const Var y = matmul(a, matmul(to_tensor(m), x));
  Program program = compile(y);
  program.set(x, m.row(1));  // whose elements are not neighbours
  program.set(a, m * m);
  program.fprop();
  CHECK(as_matrix(program.borrow<double>(y)) == m * m * m * Eigen::Vector2d(3, 4));
}
