// The movement ops that rewrites need to recognise.
#pragma once

#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/cuda/kernels.hpp>

namespace cotan::detail {

struct Broadcast {
  Shape shape;

  static std::string name() { return "broadcast_to"; }
  Types setup(const Types& inputs) const;
  static bool has_kernel(const Types&) { return true; }
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const {
    return cuda::prepare_strided_copy(node, broadcast_strides(node.inputs[0].shape, shape));
  }
  static Vars bprop(const Adjoint& g) { return {g.dy()}; }
  Broadcast permuted(const Axes& order) const { return {permute(shape, order)}; }
  bool operator==(const Broadcast&) const = default;
};

}  // namespace cotan::detail
