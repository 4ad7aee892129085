#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/ops/scan/batching.hpp>
#include <cotan/ops/scan/body.hpp>
#include <cotan/ops/vmap.hpp>

namespace cotan::detail_ {
namespace {

Vars on_first_axis(const Function& function, const Vars& inputs) {
  const Graph& graph = inputs[0].graph();
  const Index samples = inputs[0].size(0);
  const auto body = [&](const Vars&, const Vars& sample) { return Scanned{{}, function(sample)}; };
  const TracedBody traced({graph, samples, /*reverse=*/false, /*recompute=*/false, "vmap"}, body, {}, inputs);
  Batching batching(graph, samples);
  for (const auto& [inner, whole] : traced.trace.sliced) batching.replace(inner, whole);
  if (samples == 0) {
    for (const Trace::Carried& state : traced.trace.carried) batching.replace(state.inner, state.initial);
  } else if (!traced.states.empty()) {  // a loop finds the state that each sample starts with
    Vars before;
    for (const Trace::Carried& state : traced.trace.carried) before.push_back(state.inner);
    const Scanned loop = traced.trace.close(before);
    for (std::size_t i = 0; i < before.size(); ++i) {
      batching.replace(before[i], loop.outputs[i]);
      graph.update(traced.states[i], loop.carried[i]);
    }
  }
  Vars outputs = batching.run(traced.trace.first_node, traced.outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = batching.stack_of(traced.outputs[i], outputs[i]);
  return outputs;
}

}  // namespace

Vars vmap_function(const Function& function, const Vars& inputs, const VmapOptions& options) {
  const Graph& graph = inputs[0].graph();
  const auto axis_of = [&](const Var& x) {
    return checked("vmap", {x}, [&] { return resolve_axes({options.axis}, x.rank())[0]; });
  };
  Vars leading;
  for (const Var& x : inputs) {
    graph.require(x.graph() == graph, "vmap: an operand is a Var of another graph");
    leading.push_back(with_axis_moved(x, axis_of(x), 0));
    graph.require(leading.back().size(0) == leading[0].size(0), "vmap: ", inputs[0].type(), " and ", x.type(),
                  " differ along axis ", options.axis);
  }
  const auto of_sample = [&](Vars sample) {
    for (std::size_t i = 0; i < sample.size() && options.keep_axis; ++i)
      sample[i] = reshape(sample[i], reduced_shape(inputs[i].shape(), {options.axis}));
    return function(sample);
  };

  Graph::Transaction transaction(graph);
  Vars outputs = on_first_axis(of_sample, leading);
  for (Var& output : outputs) output = with_axis_moved(output, 0, axis_of(output));
  transaction.commit();
  return outputs;
}

}  // namespace cotan::detail_
