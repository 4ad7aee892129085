// A moving average of a model's weights: the target network of reinforcement learning, or a smoother model to evaluate.
#pragma once

#include <cotan/layers/layer.hpp>

namespace cotan {

namespace detail_ {
class Fingerprint;
}

struct AverageOptions {
  /// The weight of the old average in each update, from 0 to 1. It is 1 - tau, and with 0 an update copies.
  double decay = 0.995;
  /// Where `update` runs.
  Device device{};
};

/// A frozen clone of the model, with the same names, to call, save or predict with. It starts equal to the model. If
/// that has no shapes yet, it does so when it is first called or updated.
class WeightAverage : public Layer {
 public:
  explicit WeightAverage(const Layer& model, const AverageOptions& options = {});

  /// Moves each weight and running statistic towards the model's, whether either is frozen or not. Integers are copied.
  /// After the first call it allocates nothing.
  void update() const;

  /// It takes effect at the next update.
  void set_decay(double decay) const;

 private:
  friend class detail_::Fingerprint;
  struct Data;
  explicit WeightAverage(const std::shared_ptr<Data>& data);
  /// 1 - decay
  const Parameter& share() const;

  std::shared_ptr<Data> data_;
};

}  // namespace cotan
