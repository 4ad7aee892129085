#include <cotan/ops/logic.hpp>
#include <cotan/ops/nodes/elementwise.hpp>

namespace cotan {

namespace f = functors;
using detail_::Map;

Var operator<(const Term& a, const Term& b) { return Map::of<f::Less>("less").of_terms({a, b}); }

Var operator<=(const Term& a, const Term& b) { return Map::of<f::LessEqual>("less or equal").of_terms({a, b}); }

Var operator>(const Term& a, const Term& b) { return b < a; }
Var operator>=(const Term& a, const Term& b) { return b <= a; }

Var equal(const Term& a, const Term& b) { return Map::of<f::Equal>("equal").of_terms({a, b}); }

Var not_equal(const Term& a, const Term& b) { return ~equal(a, b); }
Var is_finite(const Operand& x) { return apply(Map::of<f::IsFinite>("is_finite"), x); }

Var operator~(const Operand& mask) { return apply(Map::of<f::Not>("not"), mask); }
Var operator&(const Operand& a, const Operand& b) { return apply(Map::of<f::And>("and"), a, b); }
Var operator|(const Operand& a, const Operand& b) { return apply(Map::of<f::Or>("or"), a, b); }

Var where(const Operand& mask, const Term& if_true, const Term& if_false) {
  mask.graph().require(if_true.var().has_value() || if_false.var().has_value(),
                       "where: one of the two choices must be a Var, to give the dtype");
  const Vars choices = Term::resolve({if_true, if_false});
  const auto gradient = [](const Adjoint& g) -> Vars {
    return {{}, where(g.x(0), g.dy(), 0), where(g.x(0), 0, g.dy())};
  };
  return apply(Map::of<f::Select>("where", gradient), mask, choices[0], choices[1]);
}

}  // namespace cotan
