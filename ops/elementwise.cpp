#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <numbers>

namespace cotan {
namespace {

namespace f = functors;

template <class Functor>
Var map(const char* name, std::initializer_list<Term> terms, Vars (*gradient)(const Adjoint&)) {
  return detail_::Map::of<Functor>(name, gradient).of_terms(terms);
}

Var gate(const Var& gradient, const Var& y) {
  return map<f::Gate>("relu gradient", {gradient, y}, [](const Adjoint& g) -> Vars {
    return {gate(g.dy(), g.x(1)), {}};
  });
}

Var other_gate(const Var& gradient, const Var& y) {
  return map<f::OtherGate>("negative part", {gradient, y}, [](const Adjoint& g) -> Vars {
    return {other_gate(g.dy(), g.x(1)), {}};
  });
}

Vars zero_gradient(const Adjoint& g) { return {full_like(g.x(), 0)}; }

/// The gradient of a maximum or a minimum, given where the first operand wins outright.
Vars to_the_winner(const Adjoint& g, const Var& first_wins) {
  const Var tie = where(equal(g.x(0), g.x(1)), g.dy() * 0.5, 0);
  const Var second_wins = ~(first_wins | equal(g.x(0), g.x(1)));
  return {where(first_wins, g.dy(), tie), where(second_wins, g.dy(), tie)};
}

/// An inverse of sin, cos or tan, as the angle of a point. The gradient of that would be NaN at the ends of its range.
struct Arc {
  enum Of : std::uint8_t { sine, cosine, tangent } of;

  /// sqrt(1 - x^2), without cancelling near 1.
  static Var other_side(const Var& x) { return sqrt((1 - x) * (1 + x)); }

  std::string name() const { return std::array{"asin", "acos", "atan"}.at(of); }
  static Types setup(const Types& inputs) { return {{require_floating(inputs), inputs[0].shape}}; }

  Vars lower(const Vars& x) const {
    if (of == tangent) return {atan2(x[0], 1)};
    return {of == sine ? atan2(x[0], other_side(x[0])) : atan2(other_side(x[0]), x[0])};
  }

  Vars bprop(const Adjoint& g) const {
    if (of == tangent) return {g.dy() / (1 + square(g.x()))};
    return {(of == sine ? g.dy() : -g.dy()) / other_side(g.x())};
  }

  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  Vars batched(const Stacks& s) const { return {apply(*this, s.x())}; }
  Arc permuted(const Axes&) const { return *this; }
  bool operator==(const Arc&) const = default;
};

}  // namespace

Vars Term::resolve(std::initializer_list<Term> terms) {
  const Term* typed = std::ranges::find_if(terms, [](const Term& term) { return term.var_.has_value(); });
  require(typed != terms.end(),
          "at least one operand must be a Var: a Tensor only holds data, which Graph::constant makes a Var of");
  Vars vars;
  vars.reserve(terms.size());
  for (const Term& term : terms) vars.push_back(term.in(typed->var_.graph(), typed->var_.dtype()));
  return vars;
}

Var Term::in(const Graph& graph, DType dtype) const {
  if (var_.has_value()) return var_;
  if (tensor_) return graph.constant(*tensor_);
  return integer_ && dtype == DType::i64 ? graph.constant(Tensor({}, {*integer_})) : graph.constant(number_, dtype);
}

Var cast(const Operand& x, DType dtype) {
  const auto back = [](const Adjoint& g) -> Vars { return {cast(g.dy(), g.x().dtype())}; };
  return x.dtype() == dtype ? Var(x) : apply(detail_::Map::of<f::Cast>("cast", back, dtype), x);
}

Var operator+(const Term& a, const Term& b) {
  return map<f::Add>("add", {a, b}, [](const Adjoint& g) -> Vars { return {g.dy(), g.dy()}; });
}

Var operator-(const Term& a, const Term& b) {
  return map<f::Subtract>("subtract", {a, b}, [](const Adjoint& g) -> Vars {
    return {g.dy(), g.wants(1) ? -sum_to(g.dy(), g.x(1).shape()) : Var()};
  });
}

Var operator*(const Term& a, const Term& b) {
  return map<f::Multiply>("multiply", {a, b}, [](const Adjoint& g) -> Vars {
    return {g.wants(0) ? g.dy() * g.x(1) : Var(), g.wants(1) ? g.dy() * g.x(0) : Var()};
  });
}

Var operator/(const Term& a, const Term& b) {
  const Var& typed = b.var().has_value() ? b.var() : a.var();
  Term divisor = b;
  if (typed.has_value() && typed.dtype() == DType::i64 && (!b.is_number() || b.number() == 0)) {
    const Var given = b.in(typed.graph(), DType::i64);
    divisor = detail_::guarded(given, not_equal(given, 0), "divide", "an integer is divided by zero");
  }
  return map<f::Divide>("divide", {a, divisor}, [](const Adjoint& g) -> Vars {
    const Var da = g.dy() / g.x(1);
    return {da, g.wants(1) ? -sum_to(da * g.y(), g.x(1).shape()) : Var()};  // never squares b, which could overflow
  });
}

Var operator-(const Operand& x) {
  return map<f::Negate>("negate", {x}, [](const Adjoint& g) -> Vars { return {-g.dy()}; });
}

Var exp(const Operand& x) {
  return map<f::Exp>("exp", {x}, [](const Adjoint& g) -> Vars { return {g.dy() * g.y()}; });
}

Var log(const Operand& x) {
  return map<f::Log>("log", {x}, [](const Adjoint& g) -> Vars { return {g.dy() / g.x()}; });
}

Var sqrt(const Operand& x) {
  return map<f::Sqrt>("sqrt", {x}, [](const Adjoint& g) -> Vars { return {g.dy() / (2 * g.y())}; });
}

Var square(const Operand& x) { return x * x; }

Var tanh(const Operand& x) {
  return map<f::Tanh>("tanh", {x}, [](const Adjoint& g) -> Vars { return {g.dy() * (1 - square(g.y()))}; });
}

Var sigmoid(const Operand& x) {
  return map<f::Sigmoid>("sigmoid", {x}, [](const Adjoint& g) -> Vars { return {g.dy() * (g.y() * (1 - g.y()))}; });
}

Var relu(const Operand& x) {
  return map<f::Relu>("relu", {x}, [](const Adjoint& g) -> Vars { return {gate(g.dy(), g.y())}; });
}

Var detail_::negative_part(const Var& x) { return other_gate(x, x); }

Var softplus(const Operand& x) {
  return map<f::Softplus>("softplus", {x}, [](const Adjoint& g) -> Vars { return {g.dy() * sigmoid(g.x())}; });
}

Var abs(const Operand& x) {
  return map<f::Abs>("abs", {x}, [](const Adjoint& g) -> Vars { return {gate(g.dy(), g.x()) - gate(g.dy(), -g.x())}; });
}

Var expm1(const Operand& x) {
  return map<f::Expm1>("expm1", {x}, [](const Adjoint& g) -> Vars { return {g.dy() * exp(g.x())}; });
}

Var log1p(const Operand& x) {
  return map<f::Log1p>("log1p", {x}, [](const Adjoint& g) -> Vars { return {g.dy() / (1 + g.x())}; });
}

Var erf(const Operand& x) {
  return map<f::Erf>("erf", {x}, [](const Adjoint& g) -> Vars {
    return {g.dy() * (2 * std::numbers::inv_sqrtpi * exp(-square(g.x())))};
  });
}

Var sin(const Operand& x) {
  return map<f::Sin>("sin", {x}, [](const Adjoint& g) -> Vars { return {g.dy() * cos(g.x())}; });
}

Var cos(const Operand& x) {
  return map<f::Cos>("cos", {x}, [](const Adjoint& g) -> Vars { return {g.dy() * -sin(g.x())}; });
}

Var tan(const Operand& x) { return sin(x) / cos(x); }
Var asin(const Operand& x) { return apply(Arc{Arc::sine}, x); }
Var acos(const Operand& x) { return apply(Arc{Arc::cosine}, x); }
Var atan(const Operand& x) { return apply(Arc{Arc::tangent}, x); }

// The gradient is (x, -y) / (x^2 + y^2). Both are scaled first, so that the squares neither overflow nor vanish.
Var atan2(const Term& y, const Term& x) {
  return map<f::Atan2>("atan2", {y, x}, [](const Adjoint& g) -> Vars {
    const Var larger = where(abs(g.x(0)) > abs(g.x(1)), g.x(0), g.x(1));
    const Var at_origin = equal(larger, 0);
    const Var scale = where(at_origin, 1, larger);
    const Var up = g.x(0) / scale;
    const Var across = g.x(1) / scale;
    const Var factor = g.dy() / where(at_origin, 1, square(up) + square(across));
    return {factor * across / scale, -(factor * up) / scale};
  });
}

Var detail_::float_remainder(const Var& a, const Var& b) {
  return map<f::Fmod>("fmod", {a, b}, [](const Adjoint& g) -> Vars {
    return {g.dy(), g.wants(1) ? g.dy() * round((g.y() - g.x(0)) / g.x(1)) : Var()};
  });
}

Var sign(const Operand& x) { return map<f::Sign>("sign", {x}, zero_gradient); }
Var floor(const Operand& x) { return map<f::Floor>("floor", {x}, zero_gradient); }
Var ceil(const Operand& x) { return -floor(-x); }
Var round(const Operand& x) { return map<f::Nearest>("round", {x}, zero_gradient); }

Var pow(const Term& base, const Term& exponent) {
  if (base.var().has_value() && exponent.is_number() && exponent.number() == 2) return square(base.var());
  return map<f::Pow>("pow", {base, exponent}, [](const Adjoint& g) -> Vars {
    const Var& a = g.x(0);
    const Var& b = g.x(1);
    return {g.wants(0) ? g.dy() * b * pow(where(equal(a, 0) & equal(b, 0), 1, a), b - 1) : Var(),
            g.wants(1) ? g.dy() * g.y() * log(where(equal(a, 0), 1, a)) : Var()};
  });
}

Var maximum(const Term& a, const Term& b) {
  return map<f::Maximum>("maximum", {a, b}, [](const Adjoint& g) { return to_the_winner(g, g.x(0) > g.x(1)); });
}

Var minimum(const Term& a, const Term& b) {
  return map<f::Minimum>("minimum", {a, b}, [](const Adjoint& g) { return to_the_winner(g, g.x(0) < g.x(1)); });
}

Var clip(const Operand& x, const Term& low, const Term& high) { return minimum(maximum(x, low), high); }

}  // namespace cotan
