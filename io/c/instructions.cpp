#include <cotan/io/c/instructions.hpp>
#include <cotan/ops/math/functions.hpp>

namespace cotan::c {
namespace {

using namespace functors;

/// The functors that are a helper. The others are the library's own templates.
template <class Functor>
constexpr std::string_view helper_of;
// clang-format off
template <> constexpr std::string_view helper_of<Exp> = "exp";
template <> constexpr std::string_view helper_of<Expm1> = "expm1";
template <> constexpr std::string_view helper_of<Log> = "log";
template <> constexpr std::string_view helper_of<Log1p> = "log1p";
template <> constexpr std::string_view helper_of<Sqrt> = "sqrt";
template <> constexpr std::string_view helper_of<Tanh> = "tanh";
template <> constexpr std::string_view helper_of<Sigmoid> = "sigmoid";
template <> constexpr std::string_view helper_of<Softplus> = "softplus";
template <> constexpr std::string_view helper_of<Erf> = "erf";
template <> constexpr std::string_view helper_of<Sin> = "sin";
template <> constexpr std::string_view helper_of<Cos> = "cos";
template <> constexpr std::string_view helper_of<Atan2> = "atan2";
template <> constexpr std::string_view helper_of<Fmod> = "fmod";
template <> constexpr std::string_view helper_of<Floor> = "floor";
template <> constexpr std::string_view helper_of<Nearest> = "nearbyint";
// clang-format on

/// What the formulas ask of a machine.
struct TextMachine {
  using Number = float;
  using Floats = Value;
  using Bits = Value;

  static Value bits_of(const Value& x) { return reread(x, x.type().bits()); }
  static Value from_bits(const Value& bits) { return reread(bits, {DType::f32, bits.type().lanes}); }
  static Value at_most(const Value& x, float limit) { return call("at_most", {x, Value(limit)}); }
  static Value at_least(const Value& x, float limit) { return call("at_least", {x, Value(limit)}); }
};

/// The helpers $mend_sin and $mend_cos leave the angles that are far to the C library.
template <class Functor>
Value formula(Functor functor, const Value& x) {
  const Value y = Formulas<TextMachine>::of(functor, x);
  return is_periodic<Functor> ? call(message("mend_", helper_of<Functor>), {x, y}) : y;
}

/// The instructions of x86 give their second operand if either is NaN.
Value extreme(const char* helper, const Value& a, const Value& b) {
  return a.number() && !std::isnan(*a.number()) ? call(helper, {a, b}) : select(isnan(a), a, call(helper, {a, b}));
}

/// By its bits, so that the check outlives -ffast-math.
Value is_finite(const Value& x) {
  if (!is_floating(x.type().dtype)) return {{DType::boolean}, "((void)@0, 1)", {x}};
  const ValueType bits = x.type().bits();
  const Value exponent(bits.scalar(), bits.dtype == DType::f32 ? "0x7f800000u" : "0x7ff0000000000000u");
  return (reread(x, bits) & exponent) != exponent;
}

struct Evaluation {
  const std::vector<Value>& x;
  DType result;

  template <class Functor>
  Value operator()(Functor functor) const {
    if constexpr (HasFormula<Functor, TextMachine>) {  // in place, so that several can be interleaved
      if (x[0].type().dtype == DType::f32 && x[0].type().lanes > 1) return formula(functor, x[0]);
    }
    if constexpr (!helper_of<Functor>.empty()) {
      return call(std::string(helper_of<Functor>), x);
    } else if constexpr (Functor::arity == 1) {
      return functor(x[0]);
    } else {
      return functor(x[0], x[1]);
    }
  }

  Value operator()(Maximum /*maximum*/) const { return larger_of(x[0], x[1]); }
  Value operator()(Minimum minimum) const {
    return widest_type(x).lanes > 1 ? extreme("min", x[0], x[1]) : minimum(x[0], x[1]);
  }
  Value operator()(Pow /*pow*/) const {
    if (x[1].number() == 2) return x[0] * x[0];
    return x[1].number() == 3 ? x[0] * x[0] * x[0] : call("pow", x);
  }
  Value operator()(Less /*less*/) const { return x[0] < x[1]; }
  Value operator()(LessEqual /*less_equal*/) const { return x[0] <= x[1]; }
  Value operator()(Equal /*equal*/) const { return x[0] == x[1]; }
  Value operator()(IsFinite /*is_finite*/) const { return is_finite(x[0]); }
  Value operator()(And /*and*/) const { return x[0] & x[1]; }
  Value operator()(Or /*or*/) const { return x[0] || x[1]; }
  Value operator()(Not /*not*/) const { return {x[0].type(), x[0].type().lanes > 1 ? "~@0" : "!@0", x}; }
  Value operator()(Select /*select*/) const { return select(x[0], x[1], x[2]); }
  Value operator()(Cast /*cast*/) const { return cast(x[0], result); }
};

}  // namespace

Value larger_of(const Value& a, const Value& b) {
  return widest_type({a, b}).lanes > 1 ? extreme("max", a, b) : Maximum()(a, b);
}

std::optional<Value> by_formula(const std::string& helper, const Value& x) {
  std::optional<Value> result;
  for (std::size_t position = 0; position < All::size && x.type().dtype == DType::f32; ++position) {
    All::visit(position, [&]<class Functor>(Functor functor) {
      if constexpr (HasFormula<Functor, TextMachine>) {
        if (helper_of<Functor> == helper) result = formula(functor, x);
      }
    });
  }
  if (result || (helper != helper_of<Sigmoid> && helper != helper_of<Softplus>)) return result;
  const Value small = call("exp", {Negate()(abs(x))});
  if (helper == helper_of<Softplus>) return Relu()(x) + call("log1p", {small});
  return select(x < Value(0), small, Value(1)) / (Value(1) + small);
}

Value is_far_angle(const Value& x) { return abs(x) > Value(largest_angle); }

Value result_of(const detail_::Loop::Instruction& instruction, std::vector<Value> operands) {
  const ValueType widest = widest_type(operands);
  // The truths of two comparisons may differ in size.
  for (Value& operand : operands) {
    if (instruction.dtype == DType::boolean && widest.lanes > 1) operand = mask_for(operand, widest);
  }
  Value result;
  All::visit(instruction.functor, [&](auto functor) { result = Evaluation{operands, instruction.result}(functor); });
  return result;
}

std::vector<Value> values_of(const detail_::Loop& loop, std::vector<Value> loads) {
  for (const detail_::Loop::Instruction& instruction : loop.instructions)
    loads.push_back(result_of(instruction, operands_of(instruction, loads)));
  return loads;
}

}  // namespace cotan::c
