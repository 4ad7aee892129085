// The op behind `print`.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/print.hpp>

namespace cotan::detail_ {

struct Print {
  std::string label;
  PrintOptions options;

  static std::string name() { return "print"; }
  static Types setup(const Types& inputs) { return inputs; }
  Vars bprop(const Adjoint& g) const {
    return {options.gradient ? print(g.dy(), "gradient of " + label, options) : g.dy()};
  }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
};

}  // namespace cotan::detail_
