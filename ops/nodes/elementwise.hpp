// The op behind every function in elementwise.hpp. It is here so that rewrites can recognise them.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/cpu/tiling.hpp>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/math/elementwise.hpp>

namespace cotan::detail {

struct Map {
  const char* label;
  std::size_t functor;             // its position in functors::All
  cpu::TileFunction integer_tile;  // null if the functor is for floats only
  Vars (*gradient)(const Adjoint&);

  std::string name() const { return label; }
  Types setup(const Types& inputs) const;
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const { return cuda::prepare_map(node, functor); }
  Vars bprop(const Adjoint& adjoint) const { return gradient(adjoint); }
  Map permuted(const Axes&) const { return *this; }
  bool operator==(const Map& other) const { return functor == other.functor; }
};

template <class Functor>
bool is_map(const OpPtr& op) {
  const auto* map = op_cast<Map>(op);
  return map != nullptr && map->functor == functors::All::position<Functor>();
}

/// x - relu(x). Its gradient at 0 is 1.
Var negative_part(const Var& x);

}  // namespace cotan::detail
