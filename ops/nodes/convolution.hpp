// The convolution op.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/convolution.hpp>
#include <cotan/ops/math/window.hpp>

namespace cotan::detail_ {

/// A convolution or one of its two gradients (see Unknown). The weights have the layout of the images.
struct Convolution {
  ConvolutionOptions options;
  Unknown unknown = Unknown::y;
  Shape shape{};  // of a gradient, which its inputs do not determine

  std::string name() const;
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const;
  std::optional<Vars> lower(const Vars& inputs) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Convolution resized(const Types& out) const {
    return {options, unknown, unknown == Unknown::y ? shape : out[0].shape};
  }
  std::optional<Vars> batched(const Stacks& s) const;
  bool operator==(const Convolution&) const = default;

  ConvolutionSizes sizes(const Types& inputs) const;
};

}  // namespace cotan::detail_
