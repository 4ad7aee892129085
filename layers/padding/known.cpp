#include <cotan/engine/detail/primitives.hpp>
#include <cotan/layers/padding/known.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <unordered_map>

namespace cotan::detail_ {

/// It holds ids, since a Var would keep its own graph alive.
struct KnownPadding {
  void note(Id value, PaddedValue given) {
    for (const Steps& steps : given.padding) {
      values[steps.lengths] = {.source = PaddedValue::lengths};
      first = std::min(first, steps.lengths);
    }
    crops.note(value, given.padding);
    values[value] = std::move(given);
    first = std::min(first, value);
  }

  void follow_to(const Vars& roots) {
    for (const Id id : nodes_behind(roots, [&](Id value) { return value < first || values.contains(value); }))
      follow_node(roots[0].graph(), roots[0].graph().node(id));
  }

  void follow_node(const Graph& graph, const Node& node) {
    PaddedValue all{.is_raw = may_spoil_padding(node.op)};
    std::vector<Padding> inputs;
    for (const Id input : node.inputs) {
      const PaddedValue& own = values[input];
      inputs.push_back(own.padding);
      all.source = std::max(all.source, own.source);
      all.is_raw = all.is_raw || own.is_raw;
    }
    if (all.source == PaddedValue::lengths && node.op->name() == "sequence_mask") all.source = PaddedValue::mask;
    // It then lets more through than the real steps, as the mask for a prefix that all steps may see does.
    if (all.source == PaddedValue::mask && is_map<functors::Or>(node.op)) all.source = PaddedValue::lengths;
    const std::vector<Way> ways = ways_through(graph, node, inputs);
    if (std::ranges::any_of(ways, [&](const Way& way) { return is_mask(node, way); })) {
      has_met_mask = true;
      if (is_map<functors::Select>(node.op)) all.is_raw = graph.type(node.inputs[2]).size() != 1;
    }
    all.is_raw = all.is_raw && all.source == PaddedValue::sequences;
    std::vector<Padding> outputs = padding_after(graph, node, ways);
    if (leaves_steps_in_place(node.op)) outputs[0] = inputs[0];
    if (ways.empty() && all.source == PaddedValue::sequences) {
      outputs[0] = shown_by_mask(graph.var(node.first_output));
      has_met_mask = has_met_mask || (!outputs[0].empty() && has_mask_among(node.inputs));
    }
    const std::vector<Padding> lost = ways.empty() ? still_lost(graph, node, all.lost_at) : lost_in(graph, node, ways);
    if (!ways.empty()) all.lost_at = &node;
    for (Id i = 0; i < node.output_count; ++i) {
      all.padding = outputs[i];
      all.lost = outputs[i].empty() ? lost[i] : Padding();
      crops.note(node.first_output + i, all.padding);
      values.try_emplace(node.first_output + i, all);
    }
  }

  bool has_mask_among(std::span<const Id> inputs) {
    return std::ranges::any_of(inputs, [&](Id input) { return values[input].source == PaddedValue::mask; });
  }

  /// Where a way's steps are in an output, whichever of them are real. Nothing if they are summed up, or one is picked.
  static Padding lost_along(const Graph& graph, const Node& node, const Way& way, Id output) {
    const Type& x = graph.type(node.inputs[way.input]);
    const Type& y = graph.type(node.first_output + output);
    const bool is_lookup = way.input == 0 && node.inputs.size() > 1 && graph.type(node.inputs[1]).dtype == DType::i64;
    const bool moves = is_lookup || op_cast<Slice>(node.op) != nullptr || op_cast<InsertSlices>(node.op) != nullptr;
    const bool stays = moves ? y.rank() == x.rank() : node.inputs.size() == 1 && y.shape == x.shape;
    Steps steps = way.steps;
    if (way.along && way.keeps_samples()) {
      steps.place = way.along->outputs[output];
      if (way.across) steps.samples = way.across->outputs[output];
    } else if (!stays || !way.keeps_samples() || steps.place.outer != 1) {
      return {};
    }
    if (!steps.place.has_axis() || steps.samples.has_axis() != way.steps.samples.has_axis()) return {};
    steps.count = steps.place.length(y);
    return steps.count > 1 ? Padding{steps} : Padding();
  }

  static std::vector<Padding> lost_in(const Graph& graph, const Node& node, const std::vector<Way>& ways) {
    std::vector<Padding> outputs(node.output_count);
    for (const Way& way : ways) {
      for (Id i = 0; i < node.output_count; ++i) {
        if (outputs[i].empty()) outputs[i] = lost_along(graph, node, way, i);
      }
    }
    return outputs;
  }

  /// Follows the steps that were lost before the node, and sets `lost_at` to where that was.
  std::vector<Padding> still_lost(const Graph& graph, const Node& node, const Node*& lost_at) {
    std::vector<Padding> inputs;
    for (const Id input : node.inputs) {
      if (!inputs.emplace_back(values[input].lost).empty()) lost_at = values[input].lost_at;
    }
    const std::vector<Way> ways = ways_through(graph, node, inputs);
    std::vector<Padding> outputs = padding_after(graph, node, ways);
    return std::ranges::all_of(outputs, &Padding::empty) ? lost_in(graph, node, ways) : outputs;
  }

  std::vector<Padding> padding_after(const Graph& graph, const Node& node, const std::vector<Way>& ways) const {
    std::vector<Padding> outputs(node.output_count);
    if (cuts_end(graph, node, ways)) {
      outputs[0] = {steps_after_cut(graph, node, ways)};
    } else if (!ways.empty() && is_hidden_in_map(graph, node, ways[0])) {
      outputs[0] = {ways[0].steps};
    } else if (std::ranges::all_of(ways, [&](const Way& way) { return is_plain(graph, node, way); })) {
      for (const Way& way : ways) follow_way(graph, node, way, outputs);
    }
    return outputs;
  }

  /// One graph does not show what a slice's end counts from. It is a crop if earlier steps were as many.
  Steps steps_after_cut(const Graph& graph, const Node& node, const std::vector<Way>& ways) const {
    Steps steps = ways[0].steps;
    const Var lengths = graph.var(steps.lengths);
    const Index given = std::exchange(steps.count, graph.type(node.first_output).shape[steps.place.axis]);
    for (const Crops::Crop& crop : crops.find(graph, node, ways)) {
      if (given > steps.count) return crop.steps;
      if (crop.steps.lengths == lengths.id()) continue;
      steps.lengths = minimum(lengths, graph.var(crop.steps.lengths)).id();
      return steps;
    }
    if (given > steps.count) steps.lengths = minimum(lengths, steps.count).id();
    return steps;
  }

  /// Where the steps have been lost, a `sequence_mask` shows them again: in `zero_padding`, or as a factor.
  static Padding shown_by_mask(const Var& y) {
    const auto is_copy = [](const Var& x) {
      return made_by<Reshaping>(x) != nullptr || is_map<functors::Cast>(x.node().op) ||
             (made_by<InsertSlices>(x) != nullptr && x.input(0).size() == x.size());
    };
    const auto bare = [&](Var x) {
      while (is_copy(x)) x = x.input(0);
      return x;
    };
    const auto shown_by = [&](const Var& given) {
      const Var mask = bare(given);
      if (!is_map<functors::Less>(mask.node().op) || mask.shape() != y.shape().slice(0, 2) ||
          given.rank() != y.rank() || given.shape().slice(0, 2) != mask.shape())
        return Padding();
      const Var checked = bare(mask.input(1));
      return checked.node().op->name() == "sequence_mask" ? Padding{steps_along(1, y, checked.input(0))} : Padding();
    };
    if (y.rank() < 2) return {};
    if (is_map<functors::Select>(y.node().op) && y.input(2).size() == 1) return shown_by(y.input(0));
    if (!is_map<functors::Multiply>(y.node().op)) return {};
    const Padding first = shown_by(y.input(0));
    return first.empty() ? shown_by(y.input(1)) : first;
  }

  /// Whether the lengths decide step by step what the node takes: in a `where`, as a factor, or in attention.
  bool is_mask(const Node& node, const Way& way) {
    const auto masks = [&](std::size_t i) { return values[node.inputs[i]].source == PaddedValue::mask; };
    const auto masks_steps = [&](std::size_t i) {
      return masks(i) && (way.along ? way.along->inputs[i].has_axis() : way.steps.count == 1);
    };
    if (const auto* attention = op_cast<FusedAttention>(node.op))
      return attention->settings.masked && masks(3) && way.input == 1;
    if (is_map<functors::Multiply>(node.op)) return masks_steps(1 - way.input);
    return is_map<functors::Select>(node.op) && masks_steps(0);
  }

  /// A map has no rule for a single step, or for an empty batch.
  static bool is_hidden_in_map(const Graph& graph, const Node& node, const Way& way) {
    return !way.along && op_cast<Map>(node.op) != nullptr &&
           graph.type(node.inputs[way.input]).shape == graph.type(node.first_output).shape;
  }

  static bool leaves_steps_in_place(const OpPtr& op) {
    return op_cast<FusedAttention>(op) != nullptr || op_cast<SoftmaxOp>(op) != nullptr ||
           op_cast<FusedBatchNorm>(op) != nullptr;
  }

  /// It is not if steps are left out at the end, or others are put after it.
  static bool is_plain(const Graph& graph, const Node& node, const Way& way) {
    if (!way.along || !(way.keeps_samples() || way.is(AxisRule::sums))) return false;
    if (op_cast<Reshaping>(node.op) != nullptr && way.steps.count == 1) return false;  // it could be any axis of 1
    if (!way.is(AxisRule::slides)) return true;
    const std::optional<Resizing> resizing = resizing_on(graph, node, way);
    if (!resizing) return false;
    if (op_cast<InsertSlices>(node.op) != nullptr) return !resizing->reads_padding;
    return op_cast<Slice>(node.op) == nullptr || resizing->offset + way.along->windows[0].last == resizing->stride - 1;
  }

  std::unordered_map<Id, PaddedValue> values;
  Crops crops;
  Id first = std::numeric_limits<Id>::max();  // nothing is known of earlier values
  bool has_met_mask = false;
};

PaddedValue padding_in(const Var& x) {
  KnownPadding* known = x.has_value() ? context_of(x.graph()).padding.get() : nullptr;
  if (known == nullptr) return {};
  known->follow_to({x});
  return known->values[x.id()];
}

void note_padding(const Var& x, PaddedValue value) {
  std::shared_ptr<KnownPadding>& known = context_of(x.graph()).padding;
  if (!known) known = std::make_shared<KnownPadding>();
  known->note(x.id(), std::move(value));
  context_of(x.graph()).has_padding = true;
}

Var as_padded(const Var& x, const Steps& steps, bool is_raw) {
  Var own = apply(Identity{}, x);
  note_padding(own, {{steps}, PaddedValue::sequences, is_raw});
  return own;
}

bool is_masked_by(const Var& x, const Var& lengths, const Vars& outputs) {
  KnownPadding supposed;
  supposed.note(x.id(), {{steps_along(1, x, lengths)}, PaddedValue::sequences});
  supposed.follow_to(outputs);
  return supposed.has_met_mask;
}

PaddingForgotten::PaddingForgotten(const Graph& graph)
    : graph_(graph), outer_(std::exchange(context_of(graph).padding, nullptr)) {}

PaddingForgotten::~PaddingForgotten() { context_of(graph_).padding = std::move(outer_); }

Rehearsal::Rehearsal(const Graph& graph)
    : graph_(graph),
      transaction_(graph),
      forgotten_(graph),
      outer_(std::exchange(context_of(graph).is_rehearsal, true)) {}

Rehearsal::~Rehearsal() { context_of(graph_).is_rehearsal = outer_; }

bool may_spoil_padding(const OpPtr& op) {
  using namespace functors;
  return is_map<Log>(op) || is_map<Log1p>(op) || is_map<Sqrt>(op) || is_map<Divide>(op) || is_map<Fmod>(op) ||
         is_map<Pow>(op) || is_map<Exp>(op) || is_map<Expm1>(op);
}

}  // namespace cotan::detail_
