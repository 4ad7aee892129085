// Comparisons, masks and selection. Operands broadcast. Masks have the dtype bool, and carry no gradient.
#pragma once

#include <cotan/ops/elementwise.hpp>

namespace cotan {

Var operator<(const Term& a, const Term& b);
Var operator<=(const Term& a, const Term& b);
Var operator>(const Term& a, const Term& b);
Var operator>=(const Term& a, const Term& b);
Var equal(const Term& a, const Term& b);
Var not_equal(const Term& a, const Term& b);
Var is_finite(const Operand& x);

Var operator~(const Operand& mask);
Var operator&(const Operand& a, const Operand& b);
Var operator|(const Operand& a, const Operand& b);

/// Selects, and never multiplies: what is not chosen may be NaN, and passes no derivative. So where(x > 0, log(x), 0)
/// has the gradient 0 at 0.
Var where(const Operand& mask, const Term& if_true, const Term& if_false);

}  // namespace cotan
