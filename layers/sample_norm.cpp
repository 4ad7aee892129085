#include <cmath>
#include <cotan/layers/initializers.hpp>
#include <cotan/layers/sample_norm.hpp>
#include <cotan/ops/sample_norm.hpp>

namespace cotan {
namespace {

struct Affine {
  template <class Options>
  explicit Affine(const Options& options)
      : epsilon(options.epsilon), has_scale(options.scale), has_shift(options.shift) {
    require(epsilon >= 0 && std::isfinite(epsilon), "epsilon must be finite and not negative, not ", epsilon);
  }

  void members(Members& list) {
    if (has_scale) list("weight", scale);
    if (has_shift) list("bias", shift);
  }

  SampleNormOptions options_for(const Var& x, const Shape& shape) const {
    const Type type{compute_dtype(x.dtype()), shape};
    return {.scale = has_scale ? x.graph().parameter(scale, type, init::constant(1)) : Var(),
            .shift = has_shift ? x.graph().parameter(shift, type, init::constant(0)) : Var(),
            .epsilon = epsilon};
  }

  double epsilon;
  bool has_scale, has_shift;
  Parameter scale, shift;
};

struct LastAxesBody : Affine {
  decltype(layer_norm)* norm;
  int axes;
  bool has_epsilon = true;  // or else it is the dtype's

  Var forward(const Var& x) const {
    SampleNormOptions options = options_for(x, x.shape().slice(std::max(x.rank() - axes, 0), x.rank()));
    if (!has_epsilon) options.epsilon = x.dtype() == DType::f64 ? 0x1p-52 : 0x1p-23;
    return norm(x, axes, options);
  }
};

struct GroupNormBody : Affine {
  std::optional<Index> groups;  // or one for each channel
  Layout layout;

  Var forward(const Var& x) const {
    const SampleNormOptions options = options_for(x, {x.size(layout == Layout::channels_last ? -1 : 1)});
    return groups ? group_norm(x, *groups, options, layout) : instance_norm(x, options, layout);
  }
};

}  // namespace

LayerNorm::LayerNorm(const LayerNormOptions& options)
    : Layer(LastAxesBody{Affine(options), layer_norm, options.last_axes}, "LayerNorm") {
  require(options.last_axes > 0, "LayerNorm: needs at least one axis, not ", options.last_axes);
}

RMSNorm::RMSNorm(const RMSNormOptions& options)
    : Layer(LastAxesBody{Affine(LayerNormOptions{
                             .epsilon = options.epsilon.value_or(0), .scale = options.scale, .shift = false}),
                         rms_norm, options.last_axes, options.epsilon.has_value()},
            "RMSNorm") {
  require(options.last_axes > 0, "RMSNorm: needs at least one axis, not ", options.last_axes);
}

GroupNorm::GroupNorm(Index groups, const GroupNormOptions& options)
    : Layer(GroupNormBody{Affine(options), groups, options.layout}, "GroupNorm") {
  require(groups > 0, "GroupNorm: needs at least one group, not ", groups);
}

InstanceNorm::InstanceNorm(const GroupNormOptions& options)
    : Layer(GroupNormBody{Affine(options), std::nullopt, options.layout}, "InstanceNorm") {}

}  // namespace cotan
