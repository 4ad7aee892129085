// The op behind `top_k`.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

/// The positions of the k largest elements of the last axis.
struct TopPositions {
  Index k;

  static std::string name() { return "top_k"; }
  Types setup(const Types& inputs) const;
  Vars lower(const Vars& inputs) const;
  static AxisRules axes(const Types& in, const Types& out) { return leading_axes(in[0].rank() - 1, in, out); }
  Vars batched(const Stacks& s) const { return {apply(*this, s.x())}; }
  bool operator==(const TopPositions&) const = default;
};

}  // namespace cotan::detail_
