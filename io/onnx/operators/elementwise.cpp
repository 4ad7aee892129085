// The operators that make each element from one element of each operand.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/io/onnx/provenance.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/nodes/elementwise.hpp>

namespace cotan::detail_::operators {
namespace {

OnnxOperator unary(Var (*function)(const Operand&)) {
  return {[=](N n) { return Vars{cast(function(as_float(n.x())), n.x().dtype())}; }};
}

template <class Function>
OnnxOperator binary(Function function) {
  return {[=](N n) { return Vars{function(n.x(0), n.x(1))}; }};
}

template <class Function>
Var combined(N n, Function function) {
  Var result = n.x();
  for (int i = 1; i < std::ssize(n.inputs); ++i) result = function(result, n.x(i));
  return result;
}

template <class Function>
OnnxOperator variadic(Function function) {
  return {[=](N n) { return Vars{combined(n, function)}; }};
}

/// With the attribute alpha.
OnnxOperator tuned(Var (*function)(V x, double alpha), double fallback) {
  return {[=](N n) { return Vars{function(n.x(), n.number("alpha", fallback))}; }, {"alpha"}};
}

/// For a formula whose steps a 16-bit float could not hold.
OnnxOperator composed(Var (*formula)(V x)) {
  return {[=](N n) { return Vars{cast(formula(widened(n.x())), n.x().dtype())}; }};
}

// These two go by half the argument, since e^x overflows before they do.
Var hyperbolic_sine(V x) { return (expm1(0.5 * x) - expm1(-0.5 * x)) * (0.5 * (exp(0.5 * x) + exp(-0.5 * x))); }
Var hyperbolic_cosine(V x) { return 0.5 * exp(0.5 * x) * exp(0.5 * x) + 0.5 * exp(-0.5 * x) * exp(-0.5 * x); }

/// log(1 + excess), where the excess is nearly 2 x for so large an x that it may have overflowed.
Var area_from(V x, V excess) { return where(x > 1e9, log(x) + std::numbers::ln2, log1p(excess)); }

Var area_sine(V x) {
  const Var size = where(x < 0, -x, x);  // whose gradient at 0 is 1
  const Var area = area_from(size, size + square(size) / (1 + sqrt(1 + square(size))));
  return where(x < 0, -area, area);
}

Var area_cosine(V x) { return area_from(x, x - 1 + sqrt(x - 1) * sqrt(x + 1)); }

Vars selu(N n) { return {n.number("gamma", 1.0507009873554805) * elu(n.x(), n.number("alpha", 1.6732632423543772))}; }

Vars is_infinite(N n) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto sought = [&](const char* name, double value) {
    return equal(n.x(), n.flag(name, true) ? value : std::numeric_limits<double>::quiet_NaN());
  };
  return {sought("detect_positive", infinity) | sought("detect_negative", -infinity)};
}

/// It has the divisor's sign, or with `fmod` the dividend's.
Vars modulo(N n) {
  const Var& b = n.x(1);
  const Var rest = is_integer(b) ? n.x() - n.x() / b * b : float_remainder(n.x(), b);
  return {n.flag("fmod") ? rest : where(not_equal(rest, 0) & not_equal(rest < 0, b < 0), rest + b, rest)};
}

/// -|x|, which unlike |x| cannot overflow.
Var negative_size(const Var& x) { return where(x > 0, -x, x); }

/// By squaring. Like + and *, it wraps round. From the 64th power on only -1, 0 and 1 do not overflow, and for those
/// the parity is enough.
Var integer_power(const Var& base, const Var& exponent) {
  const Var parity = negative_size(exponent - exponent / 2 * 2);
  Var left = where((exponent >= 0) & (exponent < 64), exponent, 64 - parity);
  Var power = full_like(base, 1);
  for (int bit = 64; bit > 0; bit /= 2) {
    power = power * power * where(left >= bit, base, 1);
    left = where(left >= bit, left - bit, left);
  }
  return where((exponent < 0) & (negative_size(base) < -1), 0, power);
}

Var power(V a, V b) {
  if (is_integer(a) && is_integer(b)) return integer_power(a, b);
  if (const auto* known = made_by<Constant>(b); known != nullptr && b.rank() == 0 && !is_integer(a)) {
    const double exponent = known->value.item();
    if (exponent == 2) return square(a);
    if (exponent == 3) return cast(square(widened(a)) * widened(a), a.dtype());  // as in GELU
  }
  if (a.dtype() == b.dtype()) return pow(a, b);
  return cast(pow(cast(a, DType::f64), cast(b, DType::f64)), a.dtype());  // the base's dtype may not hold the exponent
}

/// int32 is held as i64, so its high bits must be dropped here.
Vars converted(N n) {
  const Var y = cast(n.x(), dtype_from_onnx(n.integer("to")).value());
  if (n.integer("to") != onnx::TensorProto::INT32 || !is_integer(n.x())) return {y};
  constexpr Index count = Index{1} << 32;
  const Var low = y - y / count * count;
  return {where(low >= count / 2, low - count, where(low < -count / 2, low + count, low))};
}

Vars averaged(N n) {
  const Var total = combined(n, [](V a, V b) { return widened(a) + widened(b); });
  return {cast(total / std::ssize(n.inputs), n.x().dtype())};
}

Vars clipped(N n) {
  Var y = n.x();
  const auto limit = [&](const char* name, int input) {
    return n.attribute(name) != nullptr ? n.graph.constant(n.number(name, 0), y.dtype()) : n.optional(input);
  };
  if (const Var low = limit("min", 1); low.has_value()) y = maximum(y, low);
  if (const Var high = limit("max", 2); high.has_value()) y = minimum(y, high);
  return {y};
}

}  // namespace

OnnxOperators elementwise() {
  return {
      {"Abs", {[](N n) { return Vars{abs(n.x())}; }}},
      {"Cos", unary(cos)},
      {"Erf", unary(erf)},
      {"Exp", unary(exp)},
      {"Log", unary(log)},
      {"Relu", {[](N n) { return Vars{is_integer(n.x()) ? where(n.x() > 0, n.x(), 0) : relu(n.x())}; }}},
      {"Sigmoid", unary(sigmoid)},
      {"Sin", unary(sin)},
      {"Softplus", unary(softplus)},
      {"Sqrt", unary(sqrt)},
      {"Tanh", unary(tanh)},
      {"Identity",
       {[](N n) { return Vars{n.proto.doc_string() == stop_gradient_mark ? stop_gradient(n.x()) : n.x()}; }}},
      {"Neg", {[](N n) { return Vars{-n.x()}; }}},
      {"Not", {[](N n) { return Vars{~n.x()}; }}},
      {"Reciprocal", {[](N n) { return Vars{1 / n.x()}; }}},
      {"Floor", unary(floor)},
      {"Ceil", unary(ceil)},
      {"Round", unary(round)},
      {"Sign", {[](N n) { return Vars{sign(n.x())}; }}},
      {"Tan", unary(tan)},
      {"Asin", unary(asin)},
      {"Acos", unary(acos)},
      {"Atan", unary(atan)},
      {"Sinh", composed(hyperbolic_sine)},
      {"Cosh", composed(hyperbolic_cosine)},
      {"Asinh", composed(area_sine)},
      {"Acosh", composed(area_cosine)},
      {"Atanh", composed([](V x) { return 0.5 * (log1p(x) - log1p(-x)); })},
      {"IsNaN", {[](N n) { return Vars{not_equal(n.x(), n.x())}; }}},
      {"IsInf", {is_infinite, {"detect_negative", "detect_positive"}}},
      {"Elu", tuned([](V x, double alpha) { return elu(x, alpha); }, 1)},
      {"Celu", tuned([](V x, double alpha) { return relu(x) + alpha * expm1(negative_part(x) / alpha); }, 1)},
      {"LeakyRelu", tuned([](V x, double alpha) { return leaky_relu(x, alpha); }, 0.01)},
      {"ThresholdedRelu", tuned(thresholded, 1)},
      {"Swish", tuned([](V x, double alpha) { return x * sigmoid(alpha * x); }, 1)},
      {"Selu", {selu, {"alpha", "gamma"}}},
      {"Mish", {[](N n) { return Vars{n.x() * tanh(softplus(n.x()))}; }}},
      {"Softsign", {[](N n) { return Vars{softsign(n.x())}; }}},
      {"HardSwish", {[](N n) { return Vars{n.x() * saturated((n.x() + 3) / 6)}; }}},
      {"HardSigmoid",
       {[](N n) { return Vars{saturated(n.number("alpha", 0.2) * n.x() + n.number("beta", 0.5))}; },
        {"alpha", "beta"}}},
      {"Gelu",
       {[](N n) { return Vars{gelu(n.x(), n.text("approximate", "none") == "tanh" ? Gelu::tanh : Gelu::exact)}; },
        {{"approximate", {"none", "tanh"}}}}},
      {"Cast", {converted, {"to", "saturate", "round_mode"}}},
      {"CastLike", {[](N n) { return Vars{cast(n.x(), n.x(1).dtype())}; }, {"saturate", "round_mode"}}},
      {"Add", binary([](V a, V b) { return a + b; })},
      {"Sub", binary([](V a, V b) { return a - b; })},
      {"Mul", binary([](V a, V b) { return a * b; })},
      {"Div", binary([](V a, V b) { return a / b; })},
      {"Mod", {modulo, {"fmod"}}},
      {"Pow", binary(power)},
      {"PRelu", binary([](V a, V b) { return is_integer(a) ? where(a < 0, a * b, a) : leaky_relu(a, b); })},
      {"And", binary([](V a, V b) { return a & b; })},
      {"Or", binary([](V a, V b) { return a | b; })},
      {"Xor", binary([](V a, V b) { return not_equal(a, b); })},
      {"Equal", binary([](V a, V b) { return equal(a, b); })},
      {"Less", binary([](V a, V b) { return a < b; })},
      {"LessOrEqual", binary([](V a, V b) { return a <= b; })},
      {"Greater", binary([](V a, V b) { return a > b; })},
      {"GreaterOrEqual", binary([](V a, V b) { return a >= b; })},
      {"Max", variadic([](V a, V b) { return maximum(a, b); })},
      {"Min", variadic([](V a, V b) { return minimum(a, b); })},
      {"Sum", variadic([](V a, V b) { return a + b; })},
      {"Mean", {averaged}},
      {"Clip", {clipped, {"min", "max"}}},
      {"Where", {[](N n) { return Vars{where(n.x(0), n.x(1), n.x(2))}; }}},
  };
}

}  // namespace cotan::detail_::operators
