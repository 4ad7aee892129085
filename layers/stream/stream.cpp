#include <cotan/engine/detail/context.hpp>
#include <cotan/layers/stream/block.hpp>
#include <cotan/layers/stream/stream.hpp>
#include <cotan/ops/indexing.hpp>

namespace cotan::detail_ {
namespace {

/// Kernels are for blocks with steps, so an empty block is one unit of which nothing is real.
Vars empty_block(const Function& model, Vars block, const StreamLayout& layout) {
  const Graph graph = block[0].graph();
  for (std::size_t i = 0; i < block.size(); ++i) {
    if (layout.inputs[i].place.has_axis())
      block[i] = graph.constant(Tensor(layout.inputs[i].resized(block[i].type(), 1)));
  }
  std::optional<Graph::Transaction> never_committed;
  if (!layout.takes_count) never_committed.emplace(graph);
  Vars outputs = next_block(model, block, layout, graph.constant(0, DType::i64));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool has_steps = layout.outputs[i].place.has_axis();
    graph.require(has_steps || layout.takes_count, "a layer with a stream_state needs a block with steps");
    if (has_steps) outputs[i] = graph.constant(Tensor(layout.outputs[i].resized(outputs[i].type(), 0)));
  }
  return outputs;
}

}  // namespace

Vars next_block(const Function& model, const Vars& block, const StreamLayout& layout, const Var& count) {
  if (layout.trial == 0) return model(block);
  const Graph& graph = block[0].graph();
  const std::size_t first = layout.first();
  const AxisPlace place = layout.inputs[first].place;
  const Index unit = layout.inputs[first].unit;
  const Index steps = block[first].size(place.axis);
  graph.require(steps % unit == 0, "a block of ", steps, " steps is not a multiple of the stride, ", unit);
  std::vector<std::optional<Type>> longer(block.size());
  std::vector<AxisPlace> places;
  for (std::size_t i = 0; i < block.size(); ++i) {
    const StreamLayout::Steps& own = layout.inputs[i];
    graph.require(block[i].type() == own.resized(block[i].type(), steps / unit), "the inputs ", block[first].type(),
                  " and ", block[i].type(), " are not blocks of the same steps");
    if (places.emplace_back(own.place).has_axis()) longer[i] = own.resized(block[i].type(), layout.trial);
  }
  if (steps == 0) return empty_block(model, block, layout);

  const bool is_first = context_of(graph).next_slot == 0;
  Graph::Transaction transaction(graph);
  const Trial trial(model, block, longer);
  Block made(trial, block, places, steps / unit, count);
  made.build();
  transaction.commit();
  GraphContext& context = context_of(graph);
  if (is_first && context.rehearsal == nullptr)
    context.stream_form = {with_steps(block[first].type(), place, 0).shape, place.axis, context.next_slot};
  return made.outputs;
}

Vars call_in_stream(const Function& forward, const Vars& inputs) {
  const Graph& graph = inputs[0].graph();
  GraphContext& context = context_of(graph);
  if (!context.is_trial) {  // the outermost layer too may keep state of its own, which a trial finds below
    const Function model = [&](const Vars& x) { return context.is_trial ? call_in_stream(forward, x) : forward(x); };
    const StreamLayout layout = stream_layout(model, inputs);
    const Setting single(context.takes_single_steps, layout.trial == 0);
    return next_block(model, inputs, layout);
  }

  Graph::Transaction transaction(graph);
  const bool outer = std::exchange(context.keeps_own_state, false);
  Vars outputs = forward(inputs);
  if (std::exchange(context.keeps_own_state, outer))  // so it is called again on the block, which declares its updates
    return apply_all(OwnStream{forward, graph.phase(), types_of(outputs)}, inputs);
  transaction.commit();
  return outputs;
}

}  // namespace cotan::detail_
