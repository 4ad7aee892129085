// Exact arithmetic on i64, where cotan's ops are for floats and f64 holds only 53 bits. Each function estimates in f64
// and corrects with + - and *, which are exact. So they run on any device, and can be exported again.
#pragma once

#include <cotan/ops/reduce.hpp>

namespace cotan::detail {

using Reducer = Var (*)(const Operand&, const Axes&, const ReduceOptions&);

/// Rounds towards zero. Dividing by zero is an error when the program runs.
Var integer_quotient(const Var& a, const Var& b);

/// Like + and *, these wrap round.
Var integer_power(const Var& base, const Var& exponent);
Var integer_sum(const Operand& x, const Axes& axes, const ReduceOptions& options);

Var integer_mean(const Operand& x, const Axes& axes, const ReduceOptions& options);
Var integer_max(const Operand& x, const Axes& axes, const ReduceOptions& options);
Var integer_min(const Operand& x, const Axes& axes, const ReduceOptions& options);

}  // namespace cotan::detail
