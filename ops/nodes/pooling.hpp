// The pooling op.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/math/window.hpp>
#include <cotan/ops/pooling.hpp>

namespace cotan::detail_ {

/// Pooling is linear in its last input once the places of the maxima are known, and those come from its first. So
/// gathering and scattering are each other's gradients, and max_pool(x) gathers x at the maxima of x.
struct Pooling {
  bool is_max;
  Sizes kernel;
  PoolOptions options;
  std::optional<Shape> scatter_to{};

  std::string name() const { return message(is_max ? "max_pool" : "average_pool", scatter_to ? " gradient" : ""); }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const;
  std::optional<Vars> lower(const Vars& inputs) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Pooling resized(const Types& out) const;
  Vars batched(const Stacks& s) const;
  bool operator==(const Pooling&) const = default;

  Window window(const Types& inputs) const;
  Pool pool() const;
};

}  // namespace cotan::detail_
