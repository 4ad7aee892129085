// Losses. A loss never broadcasts its target: a shape that does not match is an error.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// What becomes of the losses of the elements. `per_sample` averages over all axes but the first.
enum class Reduction : std::uint8_t { mean, sum, per_sample, none };

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

struct CrossEntropyOptions {
  Reduction reduction = Reduction::mean;
  /// One weight for each class, or none. With labels, the mean divides by the sum of their weights. If that is 0, so
  /// are the loss and its gradient.
  std::vector<double> class_weights{};
  /// This share of the target is spread evenly over all classes.
  double smoothing = 0;
  /// Where the label is this, the loss and the gradient are 0 whatever the logits, and no mean counts it.
  std::optional<Index> ignore{};
};

/// The cross-entropy of softmax(logits[..., classes]) against i64 labels[...], or against probabilities of the type of
/// the logits. Logits may be huge or -infinity. A label outside the classes is an error when the program runs.
Var softmax_cross_entropy(const Operand& logits, const Operand& target, const CrossEntropyOptions& options = {});

/// The same for sigmoid(logits), element by element, against probabilities.
Var sigmoid_cross_entropy(const Operand& logits, const Operand& target, const LossOptions& options = {});

/// With e = prediction - target, these are e^2, |e|, and e^2 / 2 continued in straight lines beyond |e| = delta.
Var squared_error(const Operand& prediction, const Operand& target, const LossOptions& options = {});
Var absolute_error(const Operand& prediction, const Operand& target, const LossOptions& options = {});
Var huber_loss(const Operand& prediction, const Operand& target, const HuberOptions& options = {});

/// The Kullback-Leibler divergence of a diagonal Gaussian from the standard one, summed over the last axis.
Var gaussian_kl(const Operand& mean, const Operand& log_variance, const LossOptions& options = {});

/// bool[..., classes], true at each label.
Var one_hot(const Operand& labels, Index classes);

}  // namespace cotan
