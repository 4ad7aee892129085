#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/run/cpu/norm.hpp>

namespace cotan::detail {
namespace {

Var wide(const Var& x) { return cast(x, DType::f64); }

/// Checks that the first `data` inputs are alike, and that the others are per-channel values for them.
void check_operands(const Types& inputs, Index data) {
  require_floating({inputs[0]});
  const Type channels{DType::f64, inputs.back().shape};
  require(channels.rank() == inputs[0].rank() && broadcasts_to(channels.shape, inputs[0].shape),
          "the channels do not fit the data");
  for (Index i = 0; i < std::ssize(inputs); ++i)
    require(inputs[i] == (i < data ? inputs[0] : channels), "input ", i, " does not fit the others");
}

/// A kernel that calls `run(passes, call)`.
template <class Run>
Kernel with_passes(Preparation& node, const Shape& channels, Run run) {
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [run, passes = cpu::NormPasses<T>(node, node.inputs[0].shape, channels)](const Call& call) {
      run(passes, call);
    };
  });
}

Var scaled(const Var& x, const Var& scale) { return apply(Affine{}, x, scale); }

struct Moments {
  Shape channels;

  static std::string name() { return "moments pass"; }

  Types setup(const Types& inputs) const {
    const Type result{DType::f64, channels};
    check_operands({inputs[0], result}, 1);
    return {result, result};
  }

  Kernel prepare(Preparation& node) const {
    return with_passes(node, channels, []<class T>(const cpu::NormPasses<T>& passes, const Call& call) {
      passes.moments(call, call.in<T>(0), call.out<double>(0), call.out<double>(1));
    });
  }

  static Kernel prepare_cuda(Preparation& node) { return cuda::prepare_moments(node); }
  static bool has_cuda_kernel(const Types&) { return true; }

  // dx = (2 (x - mean) dvariance + dmean) / m
  Vars bprop(const Adjoint& g) const {
    const double m = std::max(count_per_channel(g.x(), channels), 1.0);
    return {affine(g.x(), g.dy(1) * (2 / m), g.y(0), g.dy(0) * (1 / m))};
  }

  Vars lower(const Vars& inputs) const {
    const Var x = wide(inputs[0]);
    const double m = std::max(count_per_channel(x, channels), 1.0);
    const Var mean = sum_to(x, channels) / m;
    return {mean, sum_to(square(x - mean), channels) / m};
  }

  static std::optional<Vars> batched(const Stacks& s) { return s.lowered(); }
  Moments permuted(const Axes& order) const { return {permute(channels, order)}; }
  bool operator==(const Moments&) const = default;
};

/// Inputs: g, x, centre. Its higher derivatives come from its lowering.
struct Sums {
  static std::string name() { return "sums pass"; }

  static Types setup(const Types& inputs) {
    check_operands(inputs, 2);
    return {inputs[2], inputs[2]};
  }

  static Kernel prepare(Preparation& node) {
    return with_passes(node, node.inputs[2].shape, []<class T>(const cpu::NormPasses<T>& passes, const Call& call) {
      passes.sums(call, call.in<T>(0), call.in<T>(1), call.in<double>(2), call.out<double>(0), call.out<double>(1));
    });
  }

  static Kernel prepare_cuda(Preparation& node) { return cuda::prepare_sums(node); }
  static bool has_cuda_kernel(const Types&) { return true; }

  static Vars lower(const Vars& in) {
    return {sum_to(wide(in[0]), in[2].shape()), sum_to(wide(in[0]) * (wide(in[1]) - in[2]), in[2].shape())};
  }

  Sums permuted(const Axes&) const { return *this; }
  bool operator==(const Sums&) const = default;
};

/// Inputs: g, x, g_scale, scale, centre, shift. Its higher derivatives come from its lowering.
struct Combine {
  static std::string name() { return "combine pass"; }

  static Types setup(const Types& inputs) {
    check_operands(inputs, 2);
    return {inputs[0]};
  }

  static Kernel prepare(Preparation& node) {
    node.in_place = 2;
    return with_passes(node, node.inputs[2].shape, []<class T>(const cpu::NormPasses<T>& passes, const Call& call) {
      passes.combine(call, call.in<T>(0), call.in<T>(1),
                     {call.in<double>(2), call.in<double>(3), call.in<double>(4), call.in<double>(5)}, call.out<T>());
    });
  }

  static Kernel prepare_cuda(Preparation& node) { return cuda::prepare_combine(node); }
  static bool has_cuda_kernel(const Types&) { return true; }

  static Vars lower(const Vars& in) {
    return {cast(in[2] * wide(in[0]) + (in[3] * (wide(in[1]) - in[4]) + in[5]), in[0].dtype())};
  }

  Combine permuted(const Axes&) const { return *this; }
  bool operator==(const Combine&) const = default;
};

}  // namespace

Types Affine::setup(const Types& inputs) {
  check_operands(inputs, 1);
  return {inputs[0]};
}

Kernel Affine::prepare(Preparation& node) {
  node.in_place = 1;
  return with_passes(node, node.inputs[1].shape,
                     [full = node.inputs.size() == 4]<class T>(const cpu::NormPasses<T>& passes, const Call& call) {
                       passes.affine(call, call.in<T>(0),
                                     {nullptr, call.in<double>(1), full ? call.in<double>(2) : nullptr,
                                      full ? call.in<double>(3) : nullptr},
                                     call.out<T>());
                     });
}

Vars Affine::bprop(const Adjoint& g) {
  const Var& scale = g.x(1);
  if (g.inputs().size() == 2) return {scaled(g.dy(), scale), sums(g.dy(), g.x(), full_like(scale, 0)).gx};
  const ChannelSums total = sums(g.dy(), g.x(), g.x(2));
  return {scaled(g.dy(), scale), total.gx, -scale * total.g, total.g};
}

Vars Affine::lower(const Vars& in) {
  return {cast(in.size() == 2 ? in[1] * wide(in[0]) : in[1] * (wide(in[0]) - in[2]) + in[3], in[0].dtype())};
}

ChannelMoments moments(const Var& x, const Shape& channels) {
  const Vars both = apply_all(Moments{channels}, x);
  return {both[0], both[1]};
}

Var affine(const Var& x, const Var& scale, const Var& centre, const Var& shift) {
  return apply(Affine{}, x, scale, centre, shift);
}

ChannelSums sums(const Var& g, const Var& x, const Var& centre) {
  const Vars both = apply_all(Sums{}, {g, x, centre});
  return {both[0], both[1]};
}

Var combine(const Var& g, const Var& g_scale, const Var& x, const Var& scale, const Var& centre, const Var& shift) {
  return apply(Combine{}, g, x, g_scale, scale, centre, shift);
}

bool is_moments(const OpPtr& op) { return op_cast<Moments>(op) != nullptr; }
bool is_combine(const OpPtr& op) { return op_cast<Combine>(op) != nullptr; }

bool is_pass(const OpPtr& op) {
  return is_moments(op) || op_cast<Affine>(op) != nullptr || op_cast<Sums>(op) != nullptr || is_combine(op);
}

double count_per_channel(const Var& x, const Shape& channels) {
  const Index count = x.size() / std::max<Index>(element_count(channels), 1);
  return static_cast<double>(count);
}

}  // namespace cotan::detail
