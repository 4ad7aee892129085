#include <cotan/engine/detail/primitives.hpp>
#include <cotan/layers/padding/known.hpp>
#include <cotan/layers/padding/layer_call.hpp>
#include <cotan/layers/padding/mask.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/loss.hpp>
#include <cotan/run/program.hpp>
#include <cotan/train/detail/padded_batch.hpp>

namespace cotan::detail_ {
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
Var with_a_sample(const Var& x, int axis) {
  if (x.rank() == 0 || x.size(axis) > 0) return x;
  const Dims none = Dims::filled(x.rank(), 0);
  Dims after = none;
  after[axis] = 1;
  return pad(x, none, after);
}

/// The padding of an output or a target, if it has `lengths`.
struct Lengths {
  Var lengths{};
  int axis = 1;
  bool is_raw = true;
  int sample_axis = 0;

  Var applied_to(const Var& given) const {
    Var x = with_a_sample(given, sample_axis);
    if (!lengths.has_value()) return x;
    const Var all = with_a_sample(lengths, 0);
    const AxisPlace place{axis, axis == sample_axis ? all.size() : 1};
    return as_padded(
        x, {place, all.size() == 1 ? AxisPlace() : AxisPlace{sample_axis}, all.id(), place.length(x.type())}, is_raw);
  }

  /// An output and its target have the same padding, if they have the same steps. Only labels lack an axis.
  void borrow(const Var& own, const Lengths& other, const Var& others) {
    const int axes = other.axis + 1;
    const int least_rank = std::max(axes, others.rank() - (is_floating(own.dtype()) ? 0 : 1));
    if (other.lengths.has_value() && other.axis > 0 && !lengths.has_value() && own.rank() >= least_rank &&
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
      lengths[padded[i].number] = {all_outputs[outputs + i], padded[i].axis, padded[i].is_raw, padded[i].sample_axis};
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
      if (!has_mask_among_outputs(std::span(values).first(outputs)) && !looks_for_padding_label(graph, first)) throw;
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

  /// A model can hand its loss the lengths or a mask. What is padded itself, as predicted labels are, is neither.
  bool has_mask_among_outputs(std::span<const Var> outputs) const {
    return std::ranges::any_of(outputs, [&](const Var& y) {
      const auto number = static_cast<std::size_t>(&y - outputs.data());
      return !is_floating(y.dtype()) && std::ranges::count(padded, number, &PaddedOutput::number) == 0;
    });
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
    const Index samples = y.graph().type(steps.lengths).shape[0];
    const bool has_steps_first = steps.place == AxisPlace{0} && y.rank() > 1 && y.size(1) == samples;
    const int sample_axis = has_steps_first ? 1 : 0;
    const bool are_merged = steps.place == AxisPlace{sample_axis, samples};
    const bool are_apart = steps.place.outer == 1 && y.size(sample_axis) == samples;
    if ((steps.samples.has_axis() && steps.samples != AxisPlace{sample_axis}) || (!are_merged && !are_apart)) continue;
    padded.push_back({i, steps.place.axis, sample_axis, padding_in(y).is_raw});
    outputs.push_back(lengths_along(y, steps));
  }
  return padded;
}

void pad_alike(Tensor& a, Tensor& b) {
  const auto pad_to = [](Tensor& x, const Tensor& other) {
    const Dims none = Dims::filled(x.rank(), 0);
    Dims after = none;
    for (int axis = 1; axis < std::min(x.rank(), other.rank()); ++axis)
      after[axis] = std::max<Index>(other.size(axis) - x.size(axis), 0);
    if (after != none) x = evaluate(pad(Graph().constant(x), none, after, x.dtype() == DType::i64 ? padding_label : 0));
  };
  pad_to(a, b);
  pad_to(b, a);
}

Metric masked_metric(const Metric& metric, const std::vector<PaddedOutput>& padded, const Roles& roles) {
  if (padded.empty() && roles.padded_targets.none()) return metric;
  return {metric.name, JointLoss{MaskedMetric{metric, padded, roles}}};
}

}  // namespace cotan::detail_
