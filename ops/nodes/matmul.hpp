// The matrix product op. It is here so that rewrites can recognise it.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/cuda/kernels.hpp>

namespace cotan::detail {

/// Both operands have at least two axes. Either may be stored with its last two swapped.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;

  static std::string name() { return "matmul"; }
  Types setup(const Types& inputs) const;
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const { return cuda::prepare_matmul(node, transpose_a, transpose_b); }
  Vars bprop(const Adjoint& g) const;
  bool operator==(const MatMul&) const = default;
};

}  // namespace cotan::detail
