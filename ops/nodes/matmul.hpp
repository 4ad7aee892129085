// The matrix product op.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

/// Both operands have at least two axes. Either may be stored with its last two swapped.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;

  static std::string name() { return "matmul"; }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Vars batched(const Stacks& s) const;
  bool operator==(const MatMul&) const = default;
};

}  // namespace cotan::detail_
