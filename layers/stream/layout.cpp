// Decides which axis of which inputs counts the steps.
#include <bit>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/layers/stream/prober.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/indexing.hpp>

namespace cotan::detail_ {
namespace {

/// From the largest, and of equal ones from that with the earliest inputs. Past eight, inputs are left out together.
std::vector<Places> subsets_of(const Places& places) {
  const auto count = static_cast<int>(std::min<Index>(std::ranges::count_if(places, &AxisPlace::has_axis), 8));
  std::vector<unsigned> choices;
  for (unsigned bits = (1U << count) - 1; bits > 0; --bits) choices.push_back(bits);
  std::ranges::stable_sort(choices, std::greater(), [](unsigned bits) { return std::popcount(bits); });
  std::vector<Places> all;
  for (const unsigned bits : choices) {
    int bit = count;
    for (AxisPlace& place : all.emplace_back(places)) {
      if (place.has_axis()) bit = std::max(bit - 1, 0);
      if ((bits >> bit & 1) == 0) place = {};
    }
  }
  return all;
}

/// The ops of a layer's call that may look back along some axis.
struct Lookbacks {
  explicit Lookbacks(const Trial& trial, const Graph& graph) {
    const auto& path = graph.origin().path;
    if (trial.outputs.empty()) return;
    for_each_live(trial.outputs, [&](const Node& node) {
      if (graph.producer(node.first_output) >= trial.first_node && !node.inputs.empty())
        add(graph, node, path && node.origin.path && *path == *node.origin.path);
    });
  }

  void add(const Graph& graph, const Node& node, bool is_own) {
    const Types inputs = graph.input_types(node);
    keeps_state = keeps_state || op_cast<OwnStream>(node.op) != nullptr;
    if (const auto* op = op_cast<FusedAttention>(node.op); op != nullptr && op->settings.causal)
      found(inputs[0].shape[1], is_own);
    const auto* sums = op_cast<CumulativeSum>(node.op);  // no rule names an axis of one step
    const auto* weights = op_cast<SoftmaxOp>(node.op);
    if (sums != nullptr && inputs[0].shape[sums->axis] == 1) found(1, is_own);
    if (weights != nullptr && inputs[0].shape[weights->axis] == 1) own_window = own_window || is_own;
    add_rules(graph, node, is_own);
  }

  void found(Index steps, bool is_own) {
    own_sequence = own_sequence || is_own;
    one_step_inside = one_step_inside || (!is_own && steps == 1);
  }

  void add_rules(const Graph& graph, const Node& node, bool is_own) {
    const Types inputs = graph.input_types(node);
    const bool delays = inputs[0].size() == 0 || (op_cast<Slice>(node.op) != nullptr &&
                                                  made_by<InsertSlices>(graph.var(node.inputs[0])) != nullptr);
    for (const AxisRule& rule : node.op->axes(inputs, graph.output_types(node)).value_or(AxisRules())) {
      const bool is_wide = rule.kind == AxisRule::slides && rule.windows[0].first < rule.windows[0].last;
      const auto input = std::ranges::max_element(rule.inputs);
      if (rule.kind == AxisRule::carries || (is_wide && inputs[0].rank() == 3))
        found(*input == AxisRule::none ? 0 : inputs[input - rule.inputs.begin()].shape[*input], is_own);
      const bool moves =
          rule.kind == AxisRule::slides && delays && graph.type(node.first_output).shape[rule.outputs[0]] == 1;
      own_window = own_window || (is_own && (is_wide || moves));
    }
  }

  /// Whether the layer itself has a loop, a 1-D window or causal attention, and whether it has any window or delay.
  bool own_sequence = false, own_window = false;
  /// Whether a layer inside it has one of the former, for a single step.
  bool one_step_inside = false;
  /// Whether it has asked for `stream_state`.
  bool keeps_state = false;
};

class LayoutSearch {
 public:
  LayoutSearch(const Function& model, const Vars& block)
      : block_(block), graph_(block[0].graph()), prober_(model, block) {}

  StreamLayout run() const {
    const int rank = std::ranges::max(block_, {}, &Var::rank).rank();
    const std::optional<Index> named = slots_of(graph_.options().stream.value()).axis;
    const bool is_named = named && !context_of(graph_).takes_single_steps;
    graph_.require(!is_named || (-rank <= *named && *named < rank), "no input has the axis ", named.value_or(0),
                   " to stream along");
    if (rank == 0) return without_steps();
    Verdict best = is_named ? along(*named) : along_usual_axis(rank);
    if (!best.meets_layer && has_no_steps(best)) return without_steps();
    if (!is_named && best.refusal.empty() && !best.is_fixed) best = with_other_streams(best);
    require(best.refusal.empty(), best.refusal);
    return best.layout;
  }

 private:
  StreamLayout without_steps() const {
    if (!prober_.as_given) fail(prober_.given_error);
    return {std::vector<StreamLayout::Steps>(block_.size()),
            std::vector<StreamLayout::Steps>(prober_.as_given->outputs.size())};
  }

  /// Whether each call is a single step, though no axis of the inputs could hold more. The layers inside then stream
  /// one by one, and the layer's own ops must need no earlier step.
  bool has_no_steps(const Verdict& verdict) const {
    if (!prober_.as_given) return false;
    const Lookbacks found(*prober_.as_given, graph_);
    if (found.keeps_state) return verdict.is_fixed;
    const std::size_t first = first_with_steps(verdict.places);
    const bool is_one_step = block_[first].size(verdict.places[first].axis) == 1;
    const bool is_flat = block_[first].rank() <= 2;
    if (found.own_sequence && !verdict.streams_with_state()) return false;
    if (context_of(graph_).takes_single_steps) return !verdict.streams_with_state() || (is_flat && !is_one_step);
    return !found.own_window && !verdict.streams_with_state() &&
           (found.one_step_inside || (verdict.is_fixed && (is_flat || is_one_step)));
  }

  /// Axis 1, unless nothing is kept along it and the model's layers run along another.
  Verdict along_usual_axis(int rank) const {
    const int usual = std::min(1, rank - 1);
    Verdict best = along(usual);
    if (best.meets_layer || best.streams_with_state()) return best;
    std::optional<int> found;
    for (int axis = 0; axis < rank; ++axis) {
      const Verdict other = axis != usual ? along(axis) : Verdict();
      if (!other.meets_layer) continue;
      graph_.require(!found, "the model has layers that run along axis ", found.value_or(0), " and along axis ", axis,
                     ": name that of the stream with the option stream_axis");
      found = axis;
      best = other;
    }
    return best;
  }

  Places only(std::size_t input, AxisPlace place) const {
    Places places(block_.size());
    places[input] = place;
    return places;
  }

  Index size_at(const Places& places, std::size_t input) const { return block_[input].size(places[input].axis); }

  /// An input whose length does not show in the outputs, as an encoder's, is part of the stream only if none shows.
  Verdict along(Index axis) const {
    Places all;
    for (const Var& x : block_) {
      const bool has_it = -x.rank() <= axis && axis < x.rank();
      all.push_back(has_it ? AxisPlace{static_cast<int>(axis < 0 ? axis + x.rank() : axis)} : AxisPlace());
    }
    const std::size_t first = first_with_steps(all);
    const bool has_choice = std::ranges::count_if(all, &AxisPlace::has_axis) > 1;
    Places shown = all;
    Places hidden(all.size());
    Places equally_long = all;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (has_choice && all[i].has_axis() && prober_.hides_length(only(i, all[i]))) std::swap(shown[i], hidden[i]);
      if (all[i].has_axis() && size_at(all, i) != size_at(all, first)) equally_long[i] = {};
    }
    for (const Places& places : subsets_of(shown)) {
      if (std::optional<Verdict> verdict = prober_.at_free_length(places)) return *verdict;
    }
    if (first_with_steps(hidden) < hidden.size()) return among_hidden(hidden);
    if (const Places places = lined_up(all); places != all) {
      if (std::optional<Verdict> verdict = prober_.at_free_length(places)) return *verdict;
    }
    return prober_.at_fixed_length(equally_long);
  }

  /// Those that would keep a state stream together. If they are not equally long, some may be for an encoder.
  Verdict among_hidden(const Places& hidden) const {
    Places chosen(hidden.size());
    std::optional<Verdict> earliest;
    for (std::size_t i = 0; i < hidden.size(); ++i) {
      const std::optional<Verdict> alone =
          hidden[i].has_axis() ? prober_.at_free_length(only(i, hidden[i])) : std::nullopt;
      if (alone && !earliest) earliest = alone;
      if (alone && alone->streams_with_state()) chosen[i] = hidden[i];
    }
    const std::size_t first = first_with_steps(chosen);
    if (first != first_with_steps(hidden)) return earliest ? *earliest : prober_.at_fixed_length(hidden);
    Verdict verdict = prober_.at_free_length(chosen).value_or(earliest.value_or(Verdict()));
    for (std::size_t i = first; i < chosen.size(); ++i) {
      if (!chosen[i].has_axis() || size_at(chosen, i) == size_at(chosen, first)) continue;
      verdict.refusal = message(graph_.origin(), "the model cannot run in a stream: inputs ", first, " and ", i,
                                " could each be a block or a whole sequence. Give it an output with the steps of each "
                                "that streams");
    }
    return verdict;
  }

  /// With each other input on its first axis after the samples' that is as long as the first input's, if it has one.
  Places lined_up(Places places) const {
    const std::size_t first = first_with_steps(places);
    for (std::size_t i = 0; i < places.size(); ++i) {
      for (int axis = block_[i].rank() - 1; i != first && axis > 0; --axis) {
        if (block_[i].size(axis) == size_at(places, first)) places[i] = {axis};
      }
    }
    return places;
  }

  /// Adds the inputs that are streams of their own along another axis.
  Verdict with_other_streams(Verdict verdict) const {
    for (std::size_t i = 0; i < block_.size(); ++i) {
      for (int axis = 1; axis < block_[i].rank() && !verdict.places[i].has_axis(); ++axis) {
        const Places alone = only(i, {axis});
        const std::optional<Verdict> own = prober_.hides_length(alone) ? std::nullopt : prober_.at_free_length(alone);
        if (!own || !own->meets_layer) continue;
        Places both = verdict.places;
        both[i] = {axis};
        verdict = prober_.at_free_length(both).value_or(verdict);
      }
    }
    return verdict;
  }

  const Vars& block_;
  Graph graph_;
  Prober prober_;
};

}  // namespace

StreamLayout stream_layout(const Function& model, const Vars& block) { return LayoutSearch(model, block).run(); }

}  // namespace cotan::detail_
