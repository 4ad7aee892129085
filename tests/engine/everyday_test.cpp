// The forms that users type without looking them up.
#include <iomanip>

#include "support.hpp"

TEST_CASE("a tensor's element by its positions") {
  Tensor t({2, 3}, {1, 2, 3, 4, 5, 6.5});
  CHECK(t(1, 2) == 6.5);
  CHECK(t.at(1, std::size_t{0}) == 4);
  CHECK(t(-2, -1) == 3);
  t.view<double>()(0, 1) = 9;
  CHECK(t.at(1) == 9);
  CHECK(t[-1] == Tensor({3}, {4, 5, 6.5}));
  CHECK(message(t.view<double>()) == message(t));
  CHECK_FAILS("element [2] is outside", t[2]);
  CHECK_FAILS("element [0,3] is outside [2,3]", t(0, 3));
  CHECK_FAILS("needs 2 positions, not 1", t(1));
}

TEST_CASE("a list of unlike numbers has the type of their sum") {
  const int two = 2;
  CHECK(Tensor({3}, {1, 0.5, two}) == tensor({3}, {1, 0.5, 2}, DType::f64));
  CHECK(Tensor({2}, {1, 0.5F}) == tensor({2}, {1, 0.5}));
  CHECK(Tensor({2}, {1, (Index{1} << 60) + 1}).to_vector<Index>()[1] == (Index{1} << 60) + 1);
}

TEST_CASE("a matrix prints as rows, and a large one is abridged") {
  CHECK(message(tensor({2, 2}, {1, -2.5, 30, 4})) == "f32[2,2]\n{{   1, -2.5},\n {  30,    4}}");
  CHECK(message(tensor({2, 1, 2}, {1, 2, 3, 4})) == "f32[2,1,2]\n{{{1, 2}},\n\n {{3, 4}}}");
  CHECK(message(std::fixed, std::setprecision(1), tensor({2}, {1, 20})) == "f32[2] {1.0, 20.0}");
  CHECK(message(Tensor({}, {Index{123456789012}})) == "i64[] {123456789012}");
  CHECK(message(zeros({Index{1} << 40, 0})) == "f32[1099511627776,0] {}");
  CHECK(message(generate({DType::i64, {1001}}, std::identity())) == "i64[1001] {0, 1, 2, ..., 998, 999, 1000}");
  CHECK(message(generate({DType::i64, {1000, 2}}, [](Index i) { return i % 7; })) ==
        "i64[1000,2]\n{{0, 1},\n {2, 3},\n {4, 5},\n ...,\n {6, 0},\n {1, 2},\n {3, 4}}");
  CHECK(std::ranges::count(message(zeros({100})), '\n') == 3);
}

TEST_CASE("a Var prints what it is") {
  const Var x = Graph().input("x", {2});
  CHECK(message(tanh(x)) == message("Var f32[2] from everyday_test.cpp:", __LINE__, ": tanh(f32[2])"));
  CHECK(message(Vars(2)) == "{empty Var,\n empty Var}");
}

TEST_CASE("Vars meet positions, tensors, numbers and single axes") {
  const Tensor m = tensor({2, 2}, {1, 2, 3, 4});
  const Var x = Graph().constant(m);
  CHECK(evaluate(x[1][-1]).item() == 4);
  CHECK_FAILS(message("everyday_test.cpp:", __LINE__, ": select(f32[2,2]): position 2 is outside"), x[2]);
  static_assert(!std::is_assignable_v<decltype(x[0]), Var>);

  CHECK(near(evaluate(x * m - m / x), {0, 3, 8, 15}));
  CHECK(near(evaluate(matmul(m, x[0])), {5, 11}));
  CHECK(near(evaluate(pow(x, tensor({2}, {2, 0}))), {1, 1, 9, 1}));
  CHECK_FAILS("multiply(f32[2,2], f64[2,2])", x * m.to(DType::f64));
  CHECK_FAILS("a Tensor only holds data", matmul(m, m));
  static_assert(!std::invocable<std::multiplies<>, Tensor, int> && !std::invocable<std::plus<>, Tensor, Tensor>);
  CHECK_FAILS("divided by zero", evaluate(cast(x, DType::i64) / Tensor({2}, {1, 0})));

  CHECK(near(evaluate(sum(x, 0)), {4, 6}));
  CHECK(evaluate(mean(x, -1, {.keep_axes = true})) == tensor({2, 1}, {1.5, 3.5}));
  CHECK(evaluate(sum(x, {})) == m);
  CHECK(evaluate(stack({x[0], 0.0})) == tensor({2, 2}, {1, 2, 0, 0}));
  CHECK(evaluate(concatenate({7, x, m}, 1)) == tensor({2, 5}, {7, 1, 2, 1, 2, 7, 3, 4, 3, 4}));
  CHECK_FAILS("at least one operand must be a Var", stack({1.0, 0.0}, 0));
}

TEST_CASE("a program is set from a vector or an array") {
  const Graph graph;
  const Var x = graph.input("x", {1, 2});
  const Var i = graph.input("i", {2}, DType::i64);
  const Var mask = graph.input("mask", {2}, DType::boolean);
  const Var other = graph.input("other", {1});
  const Var y = where(mask, gather(x, 1, i), other);
  Program program = compile(y);
  program.set(x, std::vector{1.0F, 2.0F});
  program.set(i, std::array{1, 0});
  program.set(mask, std::vector{true, false});
  program.set(other, -1);
  program.fprop();
  CHECK(near(program.value(y), {2, -1}));
  CHECK_FAILS("cannot be set to f32[1]", program.set(x, 0));
  CHECK_FAILS("0.5 is not a value of i64", program.set(i, 0.5));
  CHECK_FAILS("cannot be set to f32[3]", program.set(x, std::vector<float>(3)));
  CHECK_FAILS("cannot be set to f64[1,2]", program.set(x, std::vector<double>(2)));
}
