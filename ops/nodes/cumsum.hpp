// The op behind `cumsum`.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

struct CumulativeSum {
  Index axis;
  bool reverse;

  static std::string name() { return "cumsum"; }
  static Types setup(const Types& inputs) { return inputs; }
  Vars bprop(const Adjoint& g) const { return {apply(CumulativeSum{axis, !reverse}, g.dy())}; }
  Vars lower(const Vars& inputs) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Vars batched(const Stacks& s) const { return {apply(CumulativeSum{axis + 1, reverse}, s.x())}; }
  bool operator==(const CumulativeSum&) const = default;
};

}  // namespace cotan::detail_
