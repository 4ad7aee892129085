// What `upsample` and an imported resize are made of.
#pragma once

#include <cotan/ops/nodes/indexing.hpp>

namespace cotan::detail_ {

/// Each position along an axis becomes a weighted sum of a few old ones. Inputs: the values, and the indices and the
/// weights of those, both [taps, positions]. The weights get no gradient.
struct Interpolate {
  /// With `scatter_to`, this op is its transpose too.
  Gather gather;

  std::string name() const { return gather.name(); }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const;
  Vars lower(const Vars& inputs) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Interpolate resized(const Types& out) const { return {gather.resized(out)}; }
  std::optional<Vars> batched(const Stacks& s) const;
  bool operator==(const Interpolate&) const = default;

  /// That of one tap.
  Lookup lookup(const Types& inputs) const;
};

/// Gives `resize` a channels-first x with its channels last. Whole pixels are then copied, and that is how convolutions
/// before and after want them.
Var by_pixels(const Var& x, const std::function<Var(const Var&)>& resize);

}  // namespace cotan::detail_
