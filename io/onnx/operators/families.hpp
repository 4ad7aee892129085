// The families of operators, each in a file of its name, and what they share.
#pragma once

#include <cotan/io/onnx/operators.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan::detail::operators {

using N = const OnnxNode&;
using V = const Var&;

inline bool is_integer(V x) { return x.dtype() == DType::i64; }

/// Where ONNX has no exact meaning for integers or bools, they go through ops for floats as f64.
inline Var as_float(V x) { return is_floating(x.dtype()) ? x : cast(x, DType::f64); }

OnnxOperators elementwise();
OnnxOperators reductions();
OnnxOperators shapes();
OnnxOperators indexing();
OnnxOperators layers();

}  // namespace cotan::detail::operators
