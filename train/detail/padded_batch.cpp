#include <cotan/engine/detail/primitives.hpp>
#include <cotan/layers/padding/known.hpp>
#include <cotan/layers/padding/layer_call.hpp>
#include <cotan/layers/padding/mask.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/train/detail/padded_batch.hpp>

namespace cotan::detail {
namespace {

/// Whether one of the nodes from number `first` on names the label that marks padding.
bool looks_for_padding_label(const Graph& graph, Id first) {
  for (Id id = first; id < graph.node_count(); ++id) {
    const OpPtr& op = graph.node(id).op;
    const auto* ignored = op_cast<IsIgnored>(op);
    const auto* constant = op_cast<Constant>(op);
    if ((ignored != nullptr && ignored->label == padding_label) ||
        (constant != nullptr && constant->value == Tensor({}, {padding_label})))
      return true;
  }
  return false;
}

/// A process without samples must still take part in the sums of the others. So it gets one, without steps.
Var with_a_sample(const Var& x) {
  if (x.rank() == 0 || x.size(0) > 0) return x;
  const Dims none = Dims::filled(x.rank(), 0);
  Dims after = none;
  after[0] = 1;
  return pad(x, none, after);
}

/// The padding of an output or a target, if it has `lengths`.
struct Lengths {
  Var lengths{};
  int axis = 1;
  bool is_raw = true;

  Var applied_to(const Var& given) const {
    const Var x = with_a_sample(given);
    return lengths.has_value() ? as_padded(x, steps_along(axis, x, with_a_sample(lengths)), is_raw) : x;
  }

  /// An output and its target have the same padding, if they have the same steps. Only labels lack an axis.
  void borrow(const Var& own, const Lengths& other, const Var& others) {
    const int axes = other.axis + 1;
    const int least_rank = std::max(axes, others.rank() - (is_floating(own.dtype()) ? 0 : 1));
    if (other.lengths.has_value() && !lengths.has_value() && own.rank() >= least_rank &&
        own.shape().slice(0, axes) == others.shape().slice(0, axes))
      *this = {other.lengths, other.axis};
  }
};

struct MaskedMetric {
  Var operator()(const Vars& all_outputs, const Vars& all_targets) const {
    const std::size_t outputs = all_outputs.size() - padded.size();
    Vars values(all_outputs.begin(), all_outputs.begin() + static_cast<Index>(outputs));
    values.insert(values.end(), all_targets.begin(), all_targets.begin() + static_cast<Index>(roles.targets));
    const Graph graph = values[0].graph();
    const Function function = [&](const Vars& given) { return Vars{call(given, outputs)}; };

    std::vector<Lengths> lengths(values.size());
    for (std::size_t i = 0; i < padded.size(); ++i)
      lengths[padded[i].number] = {all_outputs[outputs + i], padded[i].axis, padded[i].is_raw};
    for (std::size_t i = 0, next = roles.targets; next < all_targets.size(); ++i) {
      if (roles.padded_targets[i]) lengths[outputs + i] = {all_targets[next++]};
    }
    for (std::size_t i = 0; i < std::min(outputs, roles.targets); ++i) {
      lengths[outputs + i].borrow(values[outputs + i], lengths[i], values[i]);
      lengths[i].borrow(values[i], lengths[outputs + i], values[outputs + i]);
    }

    const Id first = graph.node_count();
    try {
      Vars marked(values.size());
      std::ranges::transform(lengths, values, marked.begin(), &Lengths::applied_to);
      return call_masked(function, marked, /*is_loss=*/true)[0];
    } catch (const Error&) {
      if (!has_mask_among_outputs(values, outputs) && !looks_for_padding_label(graph, first)) throw;
    }
    const PaddingForgotten forgotten(graph);
    return function(values)[0];  // it sees to the padding itself
  }

  Var call(const Vars& values, std::size_t outputs) const {
    const auto first_target = values.begin() + static_cast<Index>(outputs);
    if (const auto* joint = metric.mean.target<JointLoss>())
      return joint->mean({values.begin(), first_target}, {first_target, values.end()});
    values[0].graph().require(values.size() == 2, "the ", metric.name,
                              " takes one output and one target, but there are ", outputs, " and ", roles.targets,
                              ": make it a JointLoss");
    return metric.mean(values[0], values[1]);
  }

  /// A model can hand its loss the lengths or a mask.
  static bool has_mask_among_outputs(const Vars& values, std::size_t outputs) {
    return std::ranges::any_of(std::span(values).first(outputs), [](const Var& y) { return !is_floating(y.dtype()); });
  }

  Metric metric;
  std::vector<PaddedOutput> padded;
  Roles roles;
};

}  // namespace

Vars call_on_batch(const Layer& model, Vars inputs, const Roles& roles) {
  for (std::size_t i = 0; i < roles.padded_inputs.size(); ++i) {
    if (roles.padded_inputs[i]) inputs[i] = with_lengths(inputs[i], inputs[i + 1]);
  }
  return model.call(inputs);
}

std::vector<PaddedOutput> append_lengths(Vars& outputs) {
  std::vector<PaddedOutput> padded;
  for (std::size_t i = 0, count = outputs.size(); i < count; ++i) {
    const Var y = outputs[i];
    const Padding padding = padding_in(y).padding;
    if (padding.size() != 1) continue;
    const Steps& steps = padding[0];
    if (steps.place.axis == 0 || steps.place.outer != 1 || y.graph().type(steps.lengths).shape[0] != y.size(0) ||
        steps.samples.axis > 0)
      continue;
    padded.push_back({i, steps.place.axis, padding_in(y).is_raw});
    outputs.push_back(lengths_along(y, steps));
  }
  return padded;
}

Metric masked_metric(const Metric& metric, const std::vector<PaddedOutput>& padded, const Roles& roles) {
  if (padded.empty() && roles.padded_targets.none()) return metric;
  return {metric.name, JointLoss{MaskedMetric{metric, padded, roles}}};
}

}  // namespace cotan::detail
