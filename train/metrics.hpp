// Losses and metrics for a trainer. Each is a function from the model's output and the target to a batch's mean or sum,
// so a lambda on Vars is one too. A trainer also calls it in graphs of other batch sizes, to see which it is.
// With padded sequences it counts only the real steps.
#pragma once

#include <cotan/ops/loss.hpp>

namespace cotan {

using Loss = std::function<Var(const Var& prediction, const Var& target)>;

/// A loss or a metric of all of a model's outputs and all of the data's targets. It goes wherever a Loss does.
struct JointLoss {
  std::function<Var(const Vars& outputs, const Vars& targets)> mean;

  Var operator()(const Var& prediction, const Var& target) const { return mean({prediction}, {target}); }
};

// clang-format off
struct SoftmaxCrossEntropy : Loss { explicit SoftmaxCrossEntropy(const CrossEntropyOptions& options = {}); };
struct SigmoidCrossEntropy : Loss { SigmoidCrossEntropy(); };
struct SquaredError        : Loss { SquaredError(); };
struct AbsoluteError       : Loss { AbsoluteError(); };
struct HuberLoss           : Loss { explicit HuberLoss(double delta = 1); };
// clang-format on

/// The share of i64 labels whose score is among the `top` largest of the last axis. Of equal scores the first counts as
/// larger, and a sample with a NaN score or with a label outside the classes is wrong.
/// Labels that are `ignore` do not count, and it is 0 if there are no others.
Var accuracy(const Operand& scores, const Operand& labels, Index top = 1, std::optional<Index> ignore = {});

/// The share of logits that are positive just where the target is above one half.
Var binary_accuracy(const Operand& logits, const Operand& target);

struct Metric {
  std::string name;
  Loss mean;
};

/// Values for a whole data set.
struct Metrics {
  double loss = 0;
  /// NaN unless the only target holds i64 class labels for the model's only output. It leaves out those that the loss
  /// ignores.
  double accuracy = 0;
  /// Each of those that applies, "loss" first, and then the trainer's own.
  std::vector<std::pair<std::string, double>> all{};

  double operator[](std::string_view name) const;
};

}  // namespace cotan
