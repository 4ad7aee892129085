// The op behind `print`. It is here so that exporters can recognise it.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/print.hpp>

namespace cotan::detail {

struct Print {
  std::string label;
  PrintOptions options;

  static std::string name() { return "print"; }
  static Types setup(const Types& inputs) { return inputs; }
  static bool has_kernel(const Types&) { return true; }
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const { return cuda::on_host(prepare(node), node); }
  Vars bprop(const Adjoint& g) const {
    return {options.gradient ? print(g.dy(), "gradient of " + label, options) : g.dy()};
  }
};

}  // namespace cotan::detail
