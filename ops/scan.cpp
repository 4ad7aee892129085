#include <cmath>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/scan/body.hpp>
#include <cotan/ops/scan/node.hpp>

namespace cotan {
namespace {

using detail_::slice_type;
using detail_::Trace;
using detail_::TracedBody;
using detail_::with_axis_moved;

/// For a single step, as in a stream, where a loop would cost more than its body.
Scanned inlined(const TracedBody& body) {
  Vars slices;
  for (const auto& [inner, whole] : body.trace.sliced) slices.push_back(reshape(whole, inner.shape()));
  Scanned result = body(body.initial(), slices);
  for (Var& output : result.outputs) output = reshape(output, detail_::stacked(output.type(), 1).shape);
  return result;
}

/// A loop over chunks, which keeps only what they start with, round a loop over the steps of a chunk. The steps that
/// are left over come last.
Scanned in_chunks(const TracedBody& body, const Vars& inputs) {
  const Trace& whole = body.trace;
  const Index size = std::llround(std::sqrt(whole.length));
  const Index chunks = whole.length / size;
  const Index rest = whole.length % size;
  const auto steps = [&](Index count, const Vars& carried, const Vars& part) {
    return TracedBody({whole.graph, count, whole.reverse}, std::cref(body), carried, part).close();
  };
  const auto with_first_axes = [](const Var& x, int replaced, const Shape& first) {
    return reshape(x, joined(first, x.shape().slice(replaced, x.rank())));
  };

  const Index start = whole.reverse ? rest : 0;
  const Index rest_start = whole.reverse ? 0 : chunks * size;
  Vars chunked;
  Vars left;
  for (const Var& x : inputs) {
    chunked.push_back(with_first_axes(slice(x, 0, {start, start + chunks * size}), 1, {chunks, size}));
    left.push_back(slice(x, 0, {rest_start, rest_start + rest}));
  }
  const auto chunk = [&](const Vars& carried, const Vars& part) { return steps(size, carried, part); };
  Scanned result =
      TracedBody({whole.graph, chunks, whole.reverse, /*recompute=*/true}, chunk, body.initial(), chunked).close();
  for (Var& output : result.outputs) output = with_first_axes(output, 2, {chunks * size});
  if (rest == 0) return result;

  Scanned last = steps(rest, result.carried, left);
  for (std::size_t i = 0; i < last.outputs.size(); ++i) {
    const Var& most = result.outputs[i];
    last.outputs[i] = whole.reverse ? concatenate({last.outputs[i], most}, 0) : concatenate({most, last.outputs[i]}, 0);
  }
  return last;
}

Scanned along_first_axis(const Graph& graph, const ScanBody& body, const Vars& carried, const Vars& inputs,
                         Index length, const ScanOptions& options) {
  const bool is_trial = detail_::is_stream_trial(graph);  // whose loop is built again for each block
  const TracedBody traced({graph, length, options.reverse, is_trial && options.recompute}, body, carried, inputs);
  if (length == 0) {
    Scanned nothing{carried};
    for (const Var& output : traced.outputs)
      nothing.outputs.push_back(graph.constant(Tensor(detail_::stacked(output.type(), 0))));
    return nothing;
  }
  const bool is_compared = is_trial || detail_::is_for_export(graph);  // with the graphs for other lengths
  const bool recomputes = options.recompute && !is_compared;
  const bool inlines = length == 1 && !is_compared;
  Scanned result = inlines ? inlined(traced) : (recomputes ? in_chunks(traced, inputs) : traced.close());
  for (std::size_t i = 0; i < traced.states.size(); ++i)
    graph.update(traced.states[i], result.carried[carried.size() + i]);
  result.carried.resize(carried.size());
  return result;
}

}  // namespace

Scanned scan(const ScanBody& body, const Vars& carried, const Vars& inputs, const ScanOptions& options, Line line) {
  require(!carried.empty() || !inputs.empty(), Origin{line}, "scan: needs a carried value or an input");
  const Graph& graph = (carried.empty() ? inputs : carried)[0].graph();
  graph.visit(line);
  const auto place_in = [&](const Var& x) {
    graph.require(-x.rank() <= options.axis && options.axis < x.rank(), "scan: ", x.type(), " has no axis ",
                  options.axis);
    return options.axis < 0 ? options.axis + x.rank() : options.axis;
  };
  for (const Vars* list : {&carried, &inputs}) {
    for (const Var& var : *list) graph.require(var.graph() == graph, "scan: an operand is a Var of another graph");
  }
  graph.require(options.length || !inputs.empty(), "scan: without inputs it needs a length");
  const Index length = options.length ? *options.length : inputs[0].size(place_in(inputs[0]));
  graph.require(length >= 0, "scan: the length is ", length);
  Vars leading;
  for (const Var& x : inputs) {
    graph.require(x.size(place_in(x)) == length, "scan: there are ", length, " steps, but an input is ", x.type(),
                  ", with ", x.size(options.axis), " along axis ", options.axis);
    leading.push_back(with_axis_moved(x, place_in(x), 0));
  }

  Graph::Transaction transaction(graph);
  Scanned result = along_first_axis(graph, body, carried, leading, length, options);
  for (Var& output : result.outputs) {
    graph.require(-output.rank() <= options.axis && options.axis < output.rank(), "scan: the body gives an output ",
                  slice_type(output), ", which cannot be stacked along axis ", options.axis);
    output = with_axis_moved(output, 0, place_in(output));
  }
  transaction.commit();
  return result;
}

}  // namespace cotan
