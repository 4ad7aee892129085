// Matrix products.
#pragma once

#include <cotan/ops/elementwise.hpp>

namespace cotan {

/// As in NumPy: the last two axes are matrices and the others broadcast. A vector is a row on the left and a column
/// on the right. A transposed operand is read in place.
Var matmul(const Term& left, const Term& right);

/// x[..., inputs] times the transpose of weight[outputs, inputs], plus bias[outputs] if there is one.
Var linear(const Operand& x, const Operand& weight, const Var& bias = {});

}  // namespace cotan
