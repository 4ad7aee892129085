// The matrix product op. It is here so that rewrites can recognise it.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/run/cpu/matmul.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::detail {

/// Both operands have at least two axes. Either may be stored with its last two swapped.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;
  /// If b is the result of Pack, how many columns it had.
  Index packed_columns = 0;

  static std::string name() { return "matmul"; }
  Types setup(const Types& inputs) const;
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const { return cuda::prepare_matmul(node, transpose_a, transpose_b); }
  Vars bprop(const Adjoint& g) const;
  Vars batched(const Stacks& s) const;
  bool operator==(const MatMul&) const = default;
};

/// The node's product, if its b is not packed yet and it would gain from that. Or else null.
const MatMul* packable_product(const Graph& graph, const Node& node);

/// Lays a matrix out in the panels that the CPU's product reads.
struct Pack {
  bool transposed;
  Isa isa;

  static std::string name() { return "pack"; }
  Types setup(const Types& inputs) const { return {cpu::packed_type(inputs[0], transposed, isa)}; }
  Kernel prepare(Preparation& node) const { return cpu::prepare_pack(node, transposed); }
  bool operator==(const Pack&) const = default;
};

}  // namespace cotan::detail
