// The movement ops that rewrites need to recognise.
#pragma once

#include <cotan/engine/detail/primitives.hpp>

namespace cotan::detail {

struct Reshaping {
  Shape shape;

  static std::string name() { return "reshape"; }
  Types setup(const Types& inputs) const;
  static bool has_kernel(const Types&) { return true; }
  static Kernel prepare(Preparation&) { return {}; }
  static Kernel prepare_cuda(Preparation&) { return {}; }
  static Vars bprop(const Adjoint& g) { return {reshape(g.dy(), g.x().shape())}; }
  static Vars batched(const Stacks& s) { return {reshape(s.x(), s.stacked(s.y_type().shape))}; }
  bool operator==(const Reshaping&) const = default;
};

struct Broadcast {
  Shape shape;

  static std::string name() { return "broadcast_to"; }
  Types setup(const Types& inputs) const;
  static bool has_kernel(const Types&) { return true; }
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const { return prepare(node); }
  static Vars bprop(const Adjoint& g) { return {g.dy()}; }
  Vars batched(const Stacks& s) const;
  Broadcast permuted(const Axes& order) const { return {permute(shape, order)}; }
  bool operator==(const Broadcast&) const = default;
};

Var with_axis_moved(const Var& x, Index from, Index to);

/// For the `batched` of an op that broadcasts: input i, with its samples on the same axis as the output's.
Var aligned_input(const Stacks& s, Index i);

}  // namespace cotan::detail
