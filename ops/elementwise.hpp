// Arithmetic, element by element. Operands broadcast as in NumPy and must have the same dtype. A C++ number leaves the
// dtype of the Var beside it alone, and need not fit in it: f16 0.5 times 1e5 is 50,000. NaN always propagates.
// + - * /, `abs`, `sign`, `maximum`, `minimum` and `clip` work on i64 too.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// An operand that is a Var, a number, or a Tensor, which becomes a constant of the graph and keeps its dtype.
class Term {
 public:
  Term(const Var& var, Line line = Line::current()) : var_(Operand(var, line)) {}
  Term(const Tensor& tensor) : tensor_(std::make_shared<const Tensor>(tensor)) {}
  Term(double number) : number_(number) {}
  /// Beside i64 it stays exact, which a double does only up to 2^53.
  template <std::signed_integral Integer>
  Term(Integer number) : number_(static_cast<double>(number)), integer_(number) {}

  /// The terms as Vars. Numbers get the dtype of the first Var, of which there must be one.
  static Vars resolve(std::initializer_list<Term> terms);

  /// The term as a Var of `graph`. A number gets `dtype`.
  Var in(const Graph& graph, DType dtype) const;

  bool is_number() const { return !var_.has_value() && !tensor_; }
  /// Empty unless it is a Var.
  const Var& var() const { return var_; }
  double number() const { return number_; }

 private:
  Var var_;
  std::shared_ptr<const Tensor> tensor_;
  double number_ = 0;
  std::optional<Index> integer_;
};

Var operator+(const Term& a, const Term& b);
Var operator-(const Term& a, const Term& b);
Var operator*(const Term& a, const Term& b);
/// On i64 it rounds towards zero, as in C++, and a divisor of 0 is an error when the program runs.
Var operator/(const Term& a, const Term& b);
Var operator-(const Operand& x);

/// Operands among which there is a Tensor, but no Var to give the graph.
template <class... Data>
concept OnlyData =
    (std::same_as<Data, Tensor> || ...) && ((std::same_as<Data, Tensor> || std::is_arithmetic_v<Data>)&&...);

// clang-format off
template <class A, class B> requires OnlyData<A, B> void operator+(const A&, const B&) = delete;  // use Graph::constant
template <class A, class B> requires OnlyData<A, B> void operator-(const A&, const B&) = delete;  // use Graph::constant
template <class A, class B> requires OnlyData<A, B> void operator*(const A&, const B&) = delete;  // use Graph::constant
template <class A, class B> requires OnlyData<A, B> void operator/(const A&, const B&) = delete;  // use Graph::constant
// clang-format on

/// These point the handle at a new node. The old value stays in the graph.
inline Var& operator+=(Var& a, const Term& b) { return a = a + b; }
inline Var& operator-=(Var& a, const Term& b) { return a = a - b; }
inline Var& operator*=(Var& a, const Term& b) { return a = a * b; }
inline Var& operator/=(Var& a, const Term& b) { return a = a / b; }

Var exp(const Operand& x);
Var log(const Operand& x);
Var sqrt(const Operand& x);
Var square(const Operand& x);
Var tanh(const Operand& x);
Var sigmoid(const Operand& x);

/// Its gradient at 0 is 0.
Var relu(const Operand& x);
/// log(1 + e^x), without overflow.
Var softplus(const Operand& x);
/// Its gradient at 0 is 0.
Var abs(const Operand& x);
/// e^x - 1, without cancelling near 0.
Var expm1(const Operand& x);
/// log(1 + x), likewise.
Var log1p(const Operand& x);
Var erf(const Operand& x);
Var sin(const Operand& x);
Var cos(const Operand& x);
Var tan(const Operand& x);
/// These two are NaN outside [-1, 1].
Var asin(const Operand& x);
Var acos(const Operand& x);
Var atan(const Operand& x);
/// The angle of the point (x, y). Its gradient at the origin is 0.
Var atan2(const Term& y, const Term& x);
/// As in C, so 0^0 = 1 and a negative base needs a whole exponent. x^0 and 0^x have the gradient 0.
Var pow(const Term& base, const Term& exponent);

/// These are flat between their jumps, so their gradient is 0. `round` takes a half to the even neighbour.
Var sign(const Operand& x);
Var floor(const Operand& x);
Var ceil(const Operand& x);
Var round(const Operand& x);

/// Equal operands share the gradient equally.
Var maximum(const Term& a, const Term& b);
Var minimum(const Term& a, const Term& b);
/// minimum(maximum(x, low), high). So exactly at a bound, x gets half of the gradient and the bound the other half, as
/// in JAX. PyTorch gives x all of it.
Var clip(const Operand& x, const Term& low, const Term& high);

}  // namespace cotan
