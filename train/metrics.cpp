#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/train/metrics.hpp>

namespace cotan {

SoftmaxCrossEntropy::SoftmaxCrossEntropy(const CrossEntropyOptions& options)
    : Loss([=](const Var& y, const Var& target) { return softmax_cross_entropy(y, target, options); }) {}

SigmoidCrossEntropy::SigmoidCrossEntropy()
    : Loss([](const Var& y, const Var& target) { return sigmoid_cross_entropy(y, target); }) {}

SquaredError::SquaredError() : Loss([](const Var& y, const Var& target) { return squared_error(y, target); }) {}

AbsoluteError::AbsoluteError() : Loss([](const Var& y, const Var& target) { return absolute_error(y, target); }) {}

HuberLoss::HuberLoss(double delta)
    : Loss([=](const Var& y, const Var& target) { return huber_loss(y, target, {.delta = delta}); }) {}

namespace {

Var is_right(const Var& scores, const Var& labels, Index top) {
  const Graph& graph = scores.graph();
  const Index count = scores.size(-1);
  graph.require(labels.type() == Type{DType::i64, reduced_shape(scores.shape(), {-1}, false)},
                "accuracy: ", labels.type(), " are not labels for ", scores.type());
  const Var classes = arange(graph, count);
  const Var label = reshape(labels, reduced_shape(scores.shape(), {-1}));
  const Var own = sum(where(equal(classes, label), scores, 0), {-1}, {.keep_axes = true});
  const Var ahead = (scores > own) | (equal(scores, own) & (classes < label));
  const Var largest = max(scores, {-1});
  const Var sound = equal(largest, largest) & (labels >= 0) & (labels < static_cast<double>(count));
  return (sum(cast(ahead, DType::f64), {-1}) < static_cast<double>(top)) & sound;
}

}  // namespace

Var accuracy(const Operand& scores, const Operand& labels, Index top, std::optional<Index> ignore) {
  const Var right = is_right(scores, labels, top);
  if (!ignore) return mean(cast(right, DType::f64));
  const Var counts = not_equal(labels, *ignore);
  return detail_::weighted_mean(sum(cast(right & counts, DType::f64)), sum(cast(counts, DType::f64)));
}

Var binary_accuracy(const Operand& logits, const Operand& target) {
  logits.graph().require(logits.shape() == target.shape(), "binary_accuracy: the shapes of ", logits.type(), " and ",
                         target.type(), " differ");
  return mean(cast(where(target > 0.5, logits > 0, logits <= 0), DType::f64));
}

double Metrics::operator[](std::string_view name) const {
  const auto found = std::ranges::find(all, name, &decltype(all)::value_type::first);
  require(found != all.end(), "there is no metric '", name, "'");
  return found->second;
}

}  // namespace cotan
