// The arithmetic on i64 that ONNX has and cotan's ops lack.
#pragma once

#include <cotan/ops/reduce.hpp>

namespace cotan::detail {

/// Like + and *, it wraps round.
Var integer_power(const Var& base, const Var& exponent);

/// Rounds towards zero.
Var integer_mean(const Operand& x, const Axes& axes, const ReduceOptions& options);

}  // namespace cotan::detail
