#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/layers/stream/block.hpp>
#include <cotan/layers/stream/prober.hpp>
#include <cotan/ops/scan/trace.hpp>

namespace cotan::detail_ {
namespace {

StreamLayout layout_of(const Block& block, const Vars& inputs, const Places& places, Index trial) {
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

/// It ends the search for a stride that grows with the length, as that of cutting a sequence in halves does.
constexpr Index longest_trial = 1 << 22;

/// The lengths to try, in blocks of so many steps. The first is long enough for each value to have more steps than a
/// shape has sizes, unless that would make large constants. The second is far from it. Then come two for a model with
/// a longest sequence, and two for one with a shortest, as a long delay has.
std::array<Index, 6> counts_of_blocks(Index steps) {
  const Index usual = std::clamp<Index>((1 << 20) / steps, 2, Index{3} * max_rank);
  const auto about = [&](Index length) { return std::max(usual + 1, length / steps); };
  return {usual, about(4099), 3, 2, about(1 << 17), about(1 << 18)};
}

}  // namespace

Prober::Prober(const Function& model, const Vars& block) : model_(model), block_(block), graph_(block[0].graph()) {
  context_of(graph_).wanted_shape = {};
  try {
    Graph::Transaction transaction(graph_);
    as_given.emplace(model, block, std::vector<std::optional<Type>>(block.size()));
    transaction.commit();
  } catch (const std::exception& error) {
    given_error = error.what();
  }
  wanted_shape_ = context_of(graph_).wanted_shape;
}

// A model may take only multiples of its stride, so a size that most strides divide stands in for an empty block's.
Index Prober::steps_of(const Places& places, std::size_t input) const {
  const Index steps = block_[input].size(places[input].axis);
  return steps > 0 ? steps : 960;
}

std::vector<std::optional<Type>> Prober::lengthened(const Places& places, Index length) const {
  const Index steps = steps_of(places, first_with_steps(places));
  std::vector<std::optional<Type>> types(block_.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (places[i].has_axis()) types[i] = with_steps(block_[i].type(), places[i], steps_of(places, i) * length / steps);
  }
  return types;
}

std::optional<Types> Prober::outputs_at(const Places& places, Index length) const {
  try {
    const Graph::Transaction never_committed(graph_);
    return types_of(Trial(model_, block_, lengthened(places, length)).outputs);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

bool Prober::hides_length(const Places& places) const {
  return as_given && outputs_at(places, 2 * steps_of(places, first_with_steps(places))) == types_of(as_given->outputs);
}

std::optional<Verdict> Prober::at_free_length(const Places& places) const {
  const Index steps = steps_of(places, first_with_steps(places));
  std::vector<Index> lengths;
  for (const Index blocks : counts_of_blocks(steps)) {
    const Index length = blocks * steps;
    if (std::ranges::count(lengths, length) == 0 && outputs_at(places, length)) lengths.push_back(length);
    if (lengths.size() == 2) return rehearse(places, steps, lengths);
  }
  return std::nullopt;
}

Verdict Prober::at_fixed_length(const Places& places) const {
  const std::size_t first = first_with_steps(places);
  const int axis = places[first].axis;
  const Index steps = steps_of(places, first);
  const Index length =
      !as_given && axis < wanted_shape_.size() && wanted_shape_[axis] > 0 ? wanted_shape_[axis] : steps;
  const bool is_traced =
      length > 2 && outputs_at(places, length);  // of two steps, a slice could be the first or all but the last
  Verdict verdict = is_traced ? rehearse(places, steps, {length}) : Verdict{places, {}, given_error};
  if (!is_traced && as_given) verdict.refusal = message(graph_.origin(), "the model cannot run in a stream");
  if (!verdict.refusal.empty() && !verdict.meets_layer && (as_given || !wanted_shape_.empty())) {
    verdict.refusal += message(". It takes no other size than ", length, " along axis ", axis,
                               ": leave that size open, or name the axis of the steps with the option stream_axis");
  }
  verdict.is_fixed = true;
  return verdict;
}

Verdict Prober::rehearse(const Places& places, Index steps, std::vector<Index> lengths) const {
  const Trace trace{.graph = graph_, .length = 1, .reverse = false};
  Vars inputs = block_;
  for (std::size_t i = 0; const std::optional<Type>& type : lengthened(places, steps)) {
    if (type) inputs[i] = trace.placeholder(*type);
    ++i;
  }
  StreamSlots slots{1, {}};
  Verdict verdict{places};
  Vars expected;
  Index missing_factor = 1;
  for (std::size_t i = 0; i < lengths.size() && verdict.refusal.empty(); ++i) {
    const Setting elsewhere(context_of(graph_).rehearsal, &slots);
    const Setting again(context_of(graph_).next_slot, context_of(graph_).next_slot);
    const Graph::Transaction never_committed(graph_);
    const Trial trial(model_, block_, lengthened(places, lengths[i]));
    Block block(trial, inputs, places, 1, {});
    try {
      block.build();
      Vars values = block.outputs;
      values.insert(values.end(), block.updates.begin(), block.updates.end());
      if (i > 0) require_same_stream(expected, values);
      expected = values;
      if (i == 0) verdict.layout = layout_of(block, inputs, places, lengths[0] * block.most_units / steps);
    } catch (const std::exception& error) {
      verdict.refusal = error.what();
    }
    verdict.meets_layer = block.meets_layer;
    verdict.has_state = block.has_state;
    missing_factor = block.missing_factor;
  }
  // A block that is no multiple of the strides is refused later, by a layout that knows them all.
  if (missing_factor == 1) return verdict;
  for (Index& length : lengths) length *= lengths.size() > 1 ? missing_factor : 1;
  const auto is_traced = [&](Index length) {
    return length <= longest_trial && length % (steps * missing_factor) == 0 && outputs_at(places, length);
  };
  return std::ranges::all_of(lengths, is_traced) ? rehearse(places, steps * missing_factor, lengths) : verdict;
}

}  // namespace cotan::detail_
