// A linear map whose count of outputs comes from an input too, as the last of a residual block's does.
#pragma once

#include <cotan/layers/initializers.hpp>
#include <cotan/layers/layer.hpp>
#include <cotan/ops/matmul.hpp>

namespace cotan::detail_ {

struct Projection {
  bool has_bias;
  bool starts_unbiased = false;
  Parameter weight{}, bias{};

  void members(Members& list, const std::string& name) {
    list(name + ".weight", weight);
    if (has_bias) list(name + ".bias", bias);
  }

  Var operator()(const Var& x, Index outputs) const {
    const Graph& graph = x.graph();
    const Initializer usual = init::for_fan_in(x.size(-1));
    const Var w = graph.parameter(weight, {x.dtype(), {outputs, x.size(-1)}}, usual);
    if (!has_bias) return linear(x, w);
    return linear(x, w, graph.parameter(bias, {x.dtype(), {outputs}}, starts_unbiased ? init::constant(0) : usual));
  }
};

}  // namespace cotan::detail_
