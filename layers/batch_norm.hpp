// Batch norm as a layer. `BatchNorm()` follows PyTorch, and batch_norm_presets.hpp gives other systems' conventions.
// The first input decides the shape of `weight`, `bias`, `running_mean` and `running_var`; a later one may have another
// batch size. With f16 or bf16 data they are f32. docs/batch-norm.md gives the mathematics.
//
// `layer(x, mask)` counts only the elements where a bool mask is true, and `layer.call(shards)` takes one batch in
// several pieces. The padding of sequences with lengths is left out without a mask.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/ops/batch_norm.hpp>
#include <cotan/ops/window.hpp>
#include <variant>

namespace cotan {

// How the running state follows the batches. "Momentum" means opposite things in different systems, so these say
// whose weight they give.

/// state = (1 - weight) * state + weight * batch
struct BatchWeight {
  double weight;
};

/// state = weight * state + (1 - weight) * batch
struct StateWeight {
  double weight;
};

/// Every batch so far has the same weight.
struct Cumulative {};

/// CNTK's rule: the state forgets by a factor of e in this many samples. 0 keeps only the last batch, infinity only the
/// first, and a negative value weighs all samples equally. The layer counts them in `sample_count`.
struct TimeConstant {
  double samples;
};

using Averaging = std::variant<BatchWeight, StateWeight, Cumulative, TimeConstant>;

/// What the state averages, beside the mean. With `inverse_std` it is named `running_inv_std`.
enum class Tracks : std::uint8_t { unbiased_variance, biased_variance, inverse_std };

// What training normalizes with.

/// The batch's statistics.
struct Plain {};

/// Those, corrected towards the running ones within limits that `set_limits` can raise.
struct Renorm {
  double rmax = 1;
  double dmax = 0;
};

/// CNTK's blend, in which the state counts as this many samples beside the batch. It needs a TimeConstant.
struct Blend {
  double samples;
};

/// The batch's statistics, with Gaussian noise added before the scale and the shift.
struct Noisy {
  double deviation;
};

using Variant = std::variant<Plain, Renorm, Blend, Noisy>;

struct BatchNormOptions {
  NormAxes axes = NormAxes::all_but(1);
  double epsilon = 1e-5;
  Averaging averaging = BatchWeight{0.1};
  Tracks tracks = Tracks::unbiased_variance;
  Variant variant = Plain{};
  /// Whether there is a γ, and a β.
  bool scale = true;
  bool shift = true;
  /// Each fills the inferred shape. The spread is the variance or the inverse standard deviation.
  double initial_scale = 1;
  double initial_shift = 0;
  double initial_mean = 0;
  double initial_spread = 1;
  /// Whether optimizers apply their weight decay to γ and β.
  bool weight_decay = true;
  /// See NormOptions.
  bool allow_single = false;
  /// Whether the parameters and the state have a single axis, however many the input keeps.
  bool flat = false;
  /// See NormOptions.
  bool cudnn = false;
};

/// The three parts of freezing. `Layer::freeze` sets all of them.
struct Freeze {
  bool parameters = false;  ///< γ and β stay fixed
  bool state = false;       ///< the state is not updated
  bool statistics = false;  ///< training normalizes with the running statistics
};

namespace detail_ {
class Recount;
}

class BatchNorm : public Layer {
 public:
  /// Options that make no sense, alone or together, are an error.
  explicit BatchNorm(const BatchNormOptions& options = {});

  /// Handles to the batch norms inside a model.
  static std::vector<BatchNorm> all_in(const Layer& model);

  using Layer::freeze;
  void freeze(const Freeze& parts) const;

  /// For Renorm. It takes effect at the next step, with no recompiling.
  void set_limits(double rmax, double dmax) const;

  /// From now on, training makes the state the plain average of the batches that it sees.
  void start_finetuning() const;

  /// Pauses or resumes that, keeping its count of batches.
  void set_finetuning(bool on) const;

  /// Overwrites the state. An average that depends on its count, as Cumulative and TimeConstant do, needs that too:
  /// without it the statistics serve for inference, but training is refused, since a count of 0 would erase them.
  void set_statistics(const Tensor& mean, const Tensor& spread, std::optional<Index> count = {}) const;

 private:
  friend class detail_::Recount;
  struct Definition;

  /// Gives the statistics to normalize some shards with, in any phase, or nothing for the layer's own.
  using Statistics = std::function<std::optional<Running>(const Vars& shards, const NormOptions& norm)>;
  void take_statistics_from(Statistics statistics) const;
  const BatchNormOptions& options() const;
  /// Whether training updates the state.
  bool is_tracking() const;

  explicit BatchNorm(const Layer& layer) : Layer(layer) {}
  const Definition& definition() const;
};

/// Batch norm for images: one channel for each feature map.
struct SpatialBatchNorm : BatchNorm {
  explicit SpatialBatchNorm(Layout layout = Layout::channels_first)
      : BatchNorm({.axes = NormAxes::all_but(layout == Layout::channels_last ? -1 : 1).of_rank(3, max_rank)}) {}
};

}  // namespace cotan
