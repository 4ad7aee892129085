#include <cotan/io/c/scalar.hpp>
#include <cotan/ops/math/elementwise.hpp>

namespace cotan::c {
namespace {

using detail_::Loop;
using namespace functors;

template <class... Functors>
bool does(const Loop::Instruction& instruction) {
  return ((instruction.functor == All::position<Functors>()) || ...);
}

/// A factor that is held back moves the range of the value, so it may not be far from 1.
bool is_modest(double factor) { return 0x1p-16 <= std::abs(factor) && std::abs(factor) <= 0x1p16; }

/// Adding 0 changes -0, which only a derivative has no use for.
std::optional<Scalar> by_identity(const Loop::Instruction& instruction, const std::vector<Scalar>& x, bool is_derived) {
  const auto is = [&](int operand, double number) {
    return x[operand].value.number() == number && (number != 0 || is_derived);
  };
  if ((does<Multiply, Divide>(instruction) && is(1, 1)) || (does<Add, Subtract>(instruction) && is(1, 0))) return x[0];
  if ((does<Multiply>(instruction) && is(0, 1)) || (does<Add>(instruction) && is(0, 0))) return x[1];
  return std::nullopt;
}

std::optional<Scalar> scaled(const Scalar& x, double factor) {
  if (x.value.number()) return Scalar{Value(*x.value.number() * factor, x.value.type().dtype)};
  return is_modest(x.factor * factor) ? std::optional(Scalar{x.value, x.factor * factor}) : std::nullopt;
}

std::optional<Scalar> by_constant(const Loop::Instruction& instruction, const std::vector<Scalar>& x) {
  const std::optional<double> first = x.front().value.number();
  const std::optional<double> last = x.back().value.number();
  if (does<Multiply, Divide, Gate, OtherGate>(instruction) && first == 0) return x.front();
  if ((does<Multiply>(instruction) || (does<Select>(instruction) && x[1].value.number() == 0)) && last == 0)
    return x.back();
  if (does<Negate>(instruction) || (does<Subtract>(instruction) && first == 0)) return scaled(x.back(), -1);
  if (does<Multiply, Divide>(instruction) && last)
    return scaled(x.front(), does<Divide>(instruction) ? 1 / *last : *last);
  return does<Multiply>(instruction) && first ? scaled(x.back(), *first) : std::nullopt;
}

/// Arithmetic that spends at most one operation on the factors of its operands.
std::optional<Scalar> with_factors(const Loop::Instruction& instruction, const Scalar& a, const Scalar& b) {
  // An operand without a factor is of the function itself, so all rows of a Jacobian share its product with one.
  if (does<Multiply>(instruction)) {
    const auto [shared, own] = a.factor == 1 ? std::pair(a, b) : std::pair(b, a);
    return Scalar{own.value * (shared.value * Value(a.factor * b.factor))};
  }
  if (does<Divide>(instruction)) return scaled({a.value / b.value}, a.factor / b.factor);
  const double other = does<Subtract>(instruction) ? -b.factor : b.factor;
  if (a.factor == other) return Scalar{a.value + b.value, other};
  if (a.factor == -other) return Scalar{a.value - b.value, a.factor};
  if (other == 1) return Scalar{a.plain() + b.value};
  return Scalar{a.value + b.value * Value(other / a.factor), a.factor};
}

}  // namespace

std::pair<Scalar, bool> simplified(const Loop::Instruction& instruction, const std::vector<Scalar>& x,
                                   bool is_derivative) {
  const bool is_derived = is_derivative || std::ranges::any_of(x, &Scalar::is_derived);
  std::optional<Scalar> result = by_identity(instruction, x, is_derived);
  if (!result && is_derivative && is_floating(instruction.dtype)) result = by_constant(instruction, x);
  if (result) return {{result->value, result->factor, is_derived}, false};
  if (does<Add, Subtract, Multiply, Divide>(instruction) && (x[0].factor != 1 || x[1].factor != 1))
    result = with_factors(instruction, x[0], x[1]);
  std::vector<Value> operands;
  std::ranges::transform(x, std::back_inserter(operands), &Scalar::plain);
  if (!result) result = {result_of(instruction, operands)};
  return {{result->value, result->factor, is_derived}, true};
}

}  // namespace cotan::c
