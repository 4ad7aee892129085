#include <cotan/compiler/fusion/groups.hpp>

namespace cotan::detail_ {
namespace {

/// The step of `head`'s node with `tail` as its epilogue, which reads the first output in load number `link`.
FusedStep with_epilogue(const FusedStep& head, FusedStep tail, std::size_t link, const Graph& graph, bool only_reader) {
  Fused& fused = *tail.fused;
  Loop& loop = fused.loop;
  FusedStep step{nullptr, {}, head.inputs, head.outputs, head.stage};

  // A result that nothing else reads is written where the loop will put one of its own.
  const auto in_place = std::ranges::find_if(loop.stores, [&](const Loop::Store& store) {
    return only_reader && loop.may_overwrite(loop.loads[link], store) &&
           fused.outputs[store.output].size() == loop.size();
  });
  std::vector<int> output_places;
  for (int output = 0; output < std::ssize(tail.outputs); ++output) {
    const bool takes_first = in_place != loop.stores.end() && in_place->output == output;
    output_places.push_back(takes_first ? 0 : static_cast<int>(step.outputs.size()));
    (takes_first ? step.outputs[0] : step.outputs.emplace_back()) = tail.outputs[output];
  }
  std::vector<int> input_places;
  for (const Id input : tail.inputs) {
    input_places.push_back(input == head.outputs[0] ? 0 : static_cast<int>(step.inputs.size()));
    if (input != head.outputs[0]) step.inputs.push_back(input);
  }

  for (Loop::Load& load : loop.loads) load.buffer = input_places[load.buffer];
  loop.loads[link].is_output = true;
  for (Loop::Store& store : loop.stores) store.output = output_places[store.output];
  for (Alias& alias : fused.continued) alias = {output_places[alias.output], input_places[alias.input], true};
  fused.outputs.clear();
  for (const Id output : step.outputs) fused.outputs.push_back(graph.type(output));
  fused.parts.insert(fused.parts.begin(), {head.node->op, head.node->origin});
  fused.head = head.node->op;
  fused.head_inputs = graph.input_types(*head.node);
  fused.head_outputs = graph.output_types(*head.node);
  fused.head_result_is_private = only_reader;
  step.fused = std::move(fused);
  return step;
}

class Attacher {
 public:
  Attacher(std::vector<FusedStep>& steps, const Graph& graph, const std::vector<Id>& roots)
      : steps_(steps),
        graph_(graph),
        writer_(graph.value_count(), -1),
        first_reader_(graph.value_count(), -1),
        readers_(graph.value_count()) {
    for (const Id root : roots) ++readers_[root];
    for (const FusedStep& step : steps) {
      for (const Id input : step.inputs) ++readers_[input];
    }
  }

  void visit(Index place, const std::function<bool(const OpPtr&)>& takes_epilogue) {
    for (const Id input : steps_[place].inputs) {
      Index& first = first_reader_[input];
      if (first < 0) first = place;
    }
    if (const std::optional<Fused>& fused = steps_[place].fused) {
      for (std::size_t link = 0; link < fused->loop.loads.size(); ++link) {
        const Index from = writer_[steps_[place].inputs[fused->loop.loads[link].buffer]];
        if (from < 0 || steps_[from].node == nullptr || !takes_epilogue(steps_[from].node->op)) continue;
        if (const std::optional<Index> joined = attach(from, place, link)) {
          place = *joined;
          break;
        }
      }
    }
    for (const Id output : steps_[place].outputs) writer_[output] = place;
  }

 private:
  /// Returns where the two are now: at the tail's place if nothing before it reads the head, or else at the head's.
  std::optional<Index> attach(Index from, Index to, std::size_t link) {
    const FusedStep& head = steps_[from];
    const FusedStep& tail = steps_[to];
    const Loop& loop = tail.fused->loop;
    const Id y = head.outputs[0];
    const auto reads_head = [&](const Loop::Load& load) { return writer_[tail.inputs[load.buffer]] == from; };
    const bool reads_in_order = tail.inputs[loop.loads[link].buffer] == y && graph_.type(y).size() == loop.size() &&
                                loop.loads[link].access.is_all_of(loop.size());
    if (head.stage != tail.stage || !reads_in_order || std::ranges::count_if(loop.loads, reads_head) > 1)
      return std::nullopt;

    const bool head_can_wait = std::ranges::all_of(
        head.outputs, [&](Id output) { return first_reader_[output] < 0 || first_reader_[output] == to; });
    const bool tail_is_ready = std::ranges::all_of(tail.inputs, [&](Id input) { return writer_[input] <= from; });
    if (!head_can_wait && !tail_is_ready) return std::nullopt;

    const Index place = head_can_wait ? to : from;
    FusedStep both = with_epilogue(head, std::move(steps_[to]), link, graph_, readers_[y] == 1);
    steps_[from] = steps_[to] = {};
    steps_[place] = std::move(both);
    return place;
  }

  std::vector<FusedStep>& steps_;
  const Graph& graph_;
  std::vector<Index> writer_, first_reader_;  // of each value, among the steps so far
  std::vector<Id> readers_;
};

}  // namespace

void attach_epilogues(std::vector<FusedStep>& steps, const Graph& graph, const std::vector<Id>& roots,
                      const std::function<bool(const OpPtr&)>& takes_epilogue) {
  Attacher attacher(steps, graph, roots);
  for (Index place = 0; place < std::ssize(steps); ++place) attacher.visit(place, takes_epilogue);
  std::erase_if(steps, [](const FusedStep& step) { return step.outputs.empty(); });
}

}  // namespace cotan::detail_
