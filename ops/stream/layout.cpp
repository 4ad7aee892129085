// Finds which axis of which inputs counts the steps, by trying the model on longer inputs.
#include <bit>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/stream_slots.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/scan/trace.hpp>
#include <cotan/ops/stream/block.hpp>
#include <cotan/ops/stream/stream.hpp>

namespace cotan::detail {
namespace {

/// While it lasts, state goes to slots that are thrown away, and nothing that is built has any effect.
class Rehearsal {
 public:
  Rehearsal(const Graph& graph, StreamSlots& slots)
      : context_(context_of(graph)),
        outer_slots_(std::exchange(context_.rehearsal, &slots)),
        next_slot_(context_.next_slot),
        never_committed_(graph) {}
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal() {
    context_.rehearsal = outer_slots_;
    context_.next_slot = next_slot_;
  }

 private:
  GraphContext& context_;
  StreamSlots* outer_slots_;
  Index next_slot_;
  Graph::Transaction never_committed_;
};

/// What comes of taking some inputs' axis for the steps.
struct Attempt {
  StreamLayout layout{};
  std::exception_ptr refusal{};
  bool meets_layer = false;
  bool has_state = false;
  /// Whether the model takes no other length there.
  bool is_fixed = false;
};

std::string text_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    return thrown.what();
  }
}

using Places = std::vector<AxisPlace>;

class LayoutSearch {
 public:
  LayoutSearch(const Function& model, const Vars& block) : model_(model), block_(block), graph_(block[0].graph()) {
    try {  // first as it is, which gives the parameters their shapes
      Graph::Transaction transaction(graph_);
      context_of(graph_).wanted_shape = {};
      as_given_.emplace(model, block, std::vector<std::optional<Type>>(block.size()));
      transaction.commit();
    } catch (const std::exception&) {
      given_error_ = std::current_exception();
    }
    wanted_ = context_of(graph_).wanted_shape;
  }

  StreamLayout run() {
    const int rank = std::ranges::max(block_, {}, &Var::rank).rank();
    const std::optional<Index> named = slots_of(graph_.options().stream.value()).axis;
    graph_.require(!named || (-rank <= *named && *named < rank), "no input has the axis ", named.value_or(0),
                   " to stream along");
    if (rank == 0) return without_steps();
    const int usual = std::min(1, rank - 1);
    Attempt best = along(named.value_or(usual));
    for (int i = 1; !named && i < rank && !best.meets_layer && (best.refusal || !best.has_state); ++i) {
      if (Attempt other = along((usual + i) % rank); other.meets_layer) best = std::move(other);
    }
    if (best.is_fixed && !best.meets_layer && stands_alone(named.value_or(usual))) return without_steps();
    if (best.refusal) std::rethrow_exception(best.refusal);
    return best.layout;
  }

 private:
  StreamLayout without_steps() const {
    if (!as_given_) std::rethrow_exception(given_error_);
    return {std::vector<StreamLayout::Steps>(block_.size()),
            std::vector<StreamLayout::Steps>(as_given_->outputs.size())};
  }

  /// For a model of fixed sizes: whether each call is a single step, of which it keeps nothing or keeps its own state.
  bool stands_alone(Index axis) const {
    if (!as_given_ || as_given_->outputs.empty()) return false;
    bool has_windows = false;
    bool keeps_own_state = false;
    for_each_live(as_given_->outputs, [&](const Node& node) {
      if (graph_.producer(node.first_output) < as_given_->first_node || node.inputs.empty()) return;
      keeps_own_state = keeps_own_state || op_cast<OwnStream>(node.op) != nullptr;
      const auto reaches_back = [](const AxisRule& rule) {
        return rule.kind == AxisRule::carries ||
               (rule.kind == AxisRule::slides && rule.windows[0].first < rule.windows[0].last);
      };
      const AxisRules rules = node.op->axes(graph_.input_types(node), graph_.output_types(node)).value_or(AxisRules());
      has_windows =
          has_windows || op_cast<FusedAttention>(node.op) != nullptr || std::ranges::any_of(rules, reaches_back);
    });
    const Var& x = block_[first_of(all_with(axis))];
    return keeps_own_state || (!has_windows && (x.rank() <= 2 || x.size(axis) == 1));
  }

  Places all_with(Index axis) const {
    Places places;
    for (const Var& x : block_) {
      const bool has_it = -x.rank() <= axis && axis < x.rank();
      places.push_back(has_it ? AxisPlace{static_cast<int>(axis < 0 ? axis + x.rank() : axis)} : AxisPlace());
    }
    return places;
  }

  static std::size_t first_of(const Places& places) {
    return std::ranges::find_if(places, &AxisPlace::has_axis) - places.begin();
  }

  /// An empty block shows no stride, so a size that most strides divide stands in for it.
  Index steps_of(const Places& places, std::size_t i) const {
    const Index steps = block_[i].size(places[i].axis);
    return steps > 0 ? steps : 960;
  }

  /// The types at which the first input with the steps has `length` of them.
  std::vector<std::optional<Type>> lengthened(const Places& places, Index length) const {
    std::vector<std::optional<Type>> types(block_.size());
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (places[i].has_axis())
        types[i] =
            with_steps(block_[i].type(), places[i], steps_of(places, i) * length / steps_of(places, first_of(places)));
    }
    return types;
  }

  std::optional<Types> outputs_at(const Places& places, Index length) const {
    try {
      const Graph::Transaction never_committed(graph_);
      return types_of(Trial(model_, block_, lengthened(places, length)).outputs);
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  /// Up to `most` that the model takes. They are long enough to show the axis everywhere, and far apart.
  std::vector<Index> lengths_for(const Places& places, std::size_t most) const {
    const Index steps = steps_of(places, first_of(places));
    const Index usual = std::clamp<Index>((1 << 20) / steps, 2, 24);
    std::vector<Index> lengths;
    for (const Index times : {usual, std::max(usual + 1, 4099 / steps), Index{3}, Index{2}}) {
      if (lengths.size() < most && std::ranges::count(lengths, times * steps) == 0 && outputs_at(places, times * steps))
        lengths.push_back(times * steps);
    }
    return lengths;
  }

  /// An input whose length does not show in the outputs, as an encoder's, is part of the stream only if none shows.
  Attempt along(Index axis) const {
    const Places all = all_with(axis);
    Places shown = all;
    Places like_first = all;
    const std::size_t first = first_of(all);
    const bool has_choice = std::ranges::count_if(all, &AxisPlace::has_axis) > 1;
    for (std::size_t i = 0; has_choice && i < all.size(); ++i) {
      if (!all[i].has_axis()) continue;
      Places alone(all.size());
      alone[i] = all[i];
      if (as_given_ && outputs_at(alone, 2 * steps_of(all, i)) == types_of(as_given_->outputs)) shown[i] = {};
      if (steps_of(all, i) != steps_of(all, first)) like_first[i] = {};
    }
    for (const Places& places : subsets(shown)) {
      if (const std::vector<Index> lengths = lengths_for(places, 2); !lengths.empty()) return attempt(places, lengths);
    }
    std::optional<Attempt> latest;
    for (const Places& places : has_choice ? subsets(like_first) : std::vector<Places>()) {
      const std::vector<Index> lengths = places[first].has_axis() ? lengths_for(places, 2) : std::vector<Index>();
      if (!lengths.empty() && (!latest || latest->refusal)) latest = attempt(places, lengths);
    }
    return latest ? *latest : at_fixed_length(like_first);
  }

  /// From the largest, and of equal ones from that with the earliest inputs. Past eight, inputs are left out together.
  static std::vector<Places> subsets(const Places& places) {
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

  Attempt at_fixed_length(const Places& places) const {
    const std::size_t first = first_of(places);
    const int axis = places[first].axis;
    const Index length =
        !as_given_ && axis < wanted_.size() && wanted_[axis] > 0 ? wanted_[axis] : steps_of(places, first);
    const bool is_traced = length > 1 && outputs_at(places, length);
    Attempt result = is_traced ? attempt(places, {length}) : Attempt{.refusal = given_error_};
    if (as_given_ && !result.meets_layer && (result.refusal || !is_traced)) {
      const std::string cause =
          is_traced ? text_of(result.refusal) : message(graph_.origin(), "the model cannot run in a stream");
      result.refusal = std::make_exception_ptr(
          Error(message(cause, ". It takes no other size than ", length, " along axis ", axis,
                        ": leave that size open, or name the axis of the steps with the option stream_axis")));
    }
    result.is_fixed = true;
    return result;
  }

  /// The stream must come out the same from each trial.
  Attempt attempt(const Places& places, const std::vector<Index>& lengths) const {
    const Index steps = steps_of(places, first_of(places));
    const Trace trace{.graph = graph_, .length = 1, .reverse = false};
    Vars inputs = block_;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (places[i].has_axis())
        inputs[i] = trace.placeholder(with_steps(block_[i].type(), places[i], steps_of(places, i)));
    }
    StreamSlots slots{1, {}};
    Attempt result;
    Vars expected;
    for (const Index length : lengths) {
      const Rehearsal rehearsal(graph_, slots);
      const Trial trial(model_, block_, lengthened(places, length));
      Block block(trial, inputs, places, 1, {});
      try {
        block.build();
        Vars values = block.outputs;
        values.insert(values.end(), block.updates.begin(), block.updates.end());
        if (!expected.empty()) require_same_stream(expected, values);
        expected = values;
        if (length == lengths[0]) result.layout = layout_of(block, inputs, places, length * block.most_units / steps);
      } catch (const std::exception&) {
        result.refusal = std::current_exception();
      }
      result.meets_layer = block.meets_layer;
      result.has_state = block.has_state;
      if (result.refusal) break;
    }
    return result;
  }

  static StreamLayout layout_of(const Block& block, const Vars& inputs, const Places& places, Index trial) {
    const auto steps_of_each = [&](const Vars& values, const Places& own) {
      std::vector<StreamLayout::Steps> all;
      for (const AxisPlace place : own)
        all.push_back({place, place.has_axis() ? place.length(values[all.size()].type()) / block.most_units : 0});
      return all;
    };
    std::vector<StreamLayout::Steps> given = steps_of_each(inputs, places);
    const Graph& graph = inputs[0].graph();
    const std::vector<bool> in_masks = live_nodes(graph, block.mask_lengths);
    for (std::size_t i = 0; i < given.size(); ++i) {
      given[i].is_lengths =
          !places[i].has_axis() && inputs[i].dtype() == DType::i64 && in_masks[graph.producer(inputs[i].id())];
    }
    return {given, steps_of_each(block.outputs, block.output_places), trial, block.takes_count};
  }

  const Function& model_;
  const Vars& block_;
  Graph graph_;
  std::optional<Trial> as_given_;
  std::exception_ptr given_error_;
  Shape wanted_;
};

}  // namespace

StreamLayout stream_layout(const Function& model, const Vars& block) { return LayoutSearch(model, block).run(); }

}  // namespace cotan::detail
