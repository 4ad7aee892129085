// The convolution op. It is here so that rewrites can recognise it.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/convolution.hpp>
#include <cotan/run/cpu/convolution.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::detail {

/// A convolution or one of its two gradients (see Unknown). The weights have the layout of the images.
struct Convolution {
  ConvolutionOptions options;
  Unknown unknown = Unknown::y;
  Shape shape{};  // of a gradient, which its inputs do not determine

  /// What the compiler has settled for the CPU. Weights that are an input are then packed, and had this shape.
  struct Choice {
    cpu::Algorithm algorithm;
    Shape weights;
    bool operator==(const Choice&) const = default;
  };
  std::optional<Choice> chosen{};

  std::string name() const;
  Types setup(const Types& inputs) const;
  bool has_kernel(const Types& inputs) const { return options.layout == Layout::channels_last && !any_half(inputs); }
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const { return cuda::prepare_convolution(node, sizes(node.inputs)); }
  Vars bprop(const Adjoint& g) const;
  std::optional<Vars> lower(const Vars& inputs) const;
  std::optional<Vars> batched(const Stacks& s) const;
  bool operator==(const Convolution&) const = default;

  ConvolutionSizes sizes(const Types& inputs) const;
};

}  // namespace cotan::detail
