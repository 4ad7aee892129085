#include <cmath>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/cpu/norm.hpp>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::detail {
namespace {

/// Inputs: x, scale, shift, epsilon.
struct BatchNorm {
  Axes reduced;
  CudnnEpsilon cudnn;

  static std::string name() { return "batch_norm"; }

  Types setup(const Types& inputs) const {
    require_floating({inputs[0]});
    const Type channels{DType::f64, reduced_shape(inputs[0].shape, reduced)};
    require(inputs[1] == channels && inputs[2] == channels, "the scale and the shift must be ", channels);
    return {inputs[0], channels, channels, channels};
  }

  static Kernel prepare(Preparation& node) {
    return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
      const cpu::NormPasses<T> passes(node, node.inputs[0].shape, node.outputs[1].shape);
      return [passes, scratch = node.reserve<double>(passes.channels())](const Call& call) {
        auto* mean = call.out<double>(1);
        auto* variance = call.out<double>(2);
        auto* inverse_std = call.out<double>(3);
        auto* slope = call.scratch<double>(scratch);
        const auto* scale = call.in<double>(1);
        const double epsilon = *call.in<double>(3);
        passes.moments(call, call.in<T>(0), mean, variance);
        for (Index c = 0, channels = passes.channels(); c < channels; ++c) {
          inverse_std[c] = 1 / std::sqrt(variance[c] + epsilon);
          slope[c] = scale[c] * inverse_std[c];
        }
        passes.affine(call, call.in<T>(0), {nullptr, slope, mean, call.in<double>(2)}, call.out<T>());
      };
    });
  }

  bool has_cuda_kernel(const Types&) const { return cudnn.has_value(); }
  Kernel prepare_cuda(Preparation& node) const { return cuda::prepare_cudnn_batch_norm(node, cudnn.value_or(0)); }

  /// The fused gradient covers what arrives at y. It reads the mean and the inverse standard deviation as outputs
  /// of this node, so a second derivative comes back here through them, and takes the lowering.
  std::optional<Vars> bprop(const Adjoint& g) const {
    if (g.has_dy(1) || g.has_dy(2) || g.has_dy(3) || g.wants(3)) return std::nullopt;
    Vars gradients = fused_batch_norm_gradient(g.dy(), g.x(), g.x(1), g.y(1), g.y(3), cudnn);
    gradients.emplace_back();
    return gradients;
  }

  static Vars lower(const Vars& in) {
    const auto [mean, variance] = moments(in[0], in[1].shape());
    const Var inverse_std = 1 / sqrt(variance + in[3]);
    return {affine(in[0], in[1] * inverse_std, mean, in[2]), mean, variance, inverse_std};
  }

  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  BatchNorm permuted(const Axes& order) const { return {permute(inverse_order(order), reduced), cudnn}; }
  bool operator==(const BatchNorm&) const = default;
};

/// Inputs: g, x, scale, mean, inverse_std = s. With G and H the sums of g and of g (x - mean) s over m elements:
/// dx = A g + B (x - mean) + C, where A = scale s, B = -A s H / m and C = -A G / m.
struct BatchNormGradient {
  CudnnEpsilon cudnn;

  static std::string name() { return "batch_norm gradient"; }

  static Types setup(const Types& inputs) {
    require(inputs[0] == inputs[1], "dy must have the type of x");
    return {inputs[1], inputs[2], inputs[2]};
  }

  static Kernel prepare(Preparation& node) {
    node.in_place = 2;
    return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
      const cpu::NormPasses<T> passes(node, node.inputs[0].shape, node.inputs[2].shape);
      return [passes, scratch = node.reserve<double>(3 * passes.channels())](const Call& call) {
        const Index channels = passes.channels();
        const auto* scale = call.in<double>(2);
        const auto* mean = call.in<double>(3);
        const auto* s = call.in<double>(4);
        auto* h_sum = call.out<double>(1);
        auto* g_sum = call.out<double>(2);
        auto* a = call.scratch<double>(scratch);
        double* b = a + channels;
        double* offset = b + channels;
        const double per_element = 1 / std::max(passes.count(), 1.0);
        passes.sums(call, call.in<T>(0), call.in<T>(1), mean, g_sum, h_sum);
        for (Index c = 0; c < channels; ++c) h_sum[c] *= s[c];
        for (Index c = 0; c < channels; ++c) a[c] = scale[c] * s[c];
        for (Index c = 0; c < channels; ++c) b[c] = -a[c] * s[c] * h_sum[c] * per_element;
        for (Index c = 0; c < channels; ++c) offset[c] = -a[c] * g_sum[c] * per_element;
        passes.combine(call, call.in<T>(0), call.in<T>(1), {a, b, mean, offset}, call.out<T>());
      };
    });
  }

  bool has_cuda_kernel(const Types&) const { return cudnn.has_value(); }
  Kernel prepare_cuda(Preparation& node) const {
    return cuda::prepare_cudnn_batch_norm_gradient(node, cudnn.value_or(0));
  }

  static Vars lower(const Vars& in) {
    const Var& mean = in[3];
    const Var& s = in[4];
    const double m = std::max(count_per_channel(in[1], mean.shape()), 1.0);
    const ChannelSums total = sums(in[0], in[1], mean);
    const Var h_sum = total.gx * s;
    const Var a = in[2] * s;
    return {combine(in[0], a, in[1], -a * s * h_sum / m, mean, -a * total.g / m), h_sum, total.g};
  }

  BatchNormGradient permuted(const Axes&) const { return *this; }
  bool operator==(const BatchNormGradient&) const = default;
};

}  // namespace

Vars fused_batch_norm(const Var& x, const Axes& reduced, const Var& scale, const Var& shift, const Var& epsilon,
                      CudnnEpsilon cudnn) {
  return apply_all(BatchNorm{reduced, cudnn}, {x, scale, shift, epsilon});
}

Vars fused_batch_norm_gradient(const Var& dy, const Var& x, const Var& scale, const Var& mean, const Var& inverse_std,
                               CudnnEpsilon cudnn) {
  return apply_all(BatchNormGradient{cudnn}, {dy, x, scale, mean, inverse_std});
}

bool is_fused_batch_norm(const OpPtr& op) {
  return op_cast<BatchNorm>(op) != nullptr || op_cast<BatchNormGradient>(op) != nullptr;
}

}  // namespace cotan::detail
