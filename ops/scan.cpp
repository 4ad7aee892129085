#include <cmath>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/ops/scan/trace.hpp>
#include <unordered_map>

namespace cotan {
namespace {

using detail::Trace;

Var with_axis_moved(const Var& x, Index from, Index to) {
  Axes order = all_axes(x.rank());
  from < to ? std::rotate(order.begin() + from, order.begin() + from + 1, order.begin() + to + 1)
            : std::rotate(order.begin() + to, order.begin() + from, order.begin() + from + 1);
  return from == to ? x : transpose(x, order);
}

Type slice_type(const Var& whole) { return {whole.dtype(), whole.shape().slice(1, whole.rank())}; }

Scanned checked_step(const Graph& graph, const ScanBody& body, const Vars& carried, const Vars& slices) {
  Scanned result = [&] {
    const Graph::Scope scope(graph, graph.origin());  // so that what follows is the scan's line again
    return body(carried, slices);
  }();
  for (const Vars* list : {&result.carried, &result.outputs}) {
    for (const Var& var : *list)
      graph.require(var.has_value() && var.graph() == graph, "scan: the body gave an empty Var, or another graph's");
  }
  graph.require(types_of(result.carried) == types_of(carried), "scan: the body was given the carried values (",
                types_of(carried), "), and gave back (", types_of(result.carried), ")");
  for (const Var& output : result.outputs)
    graph.require(output.rank() < max_rank, "scan: an output is ", output.type(), ", and has no room for another axis");
  return result;
}

/// Traces the body on the first axis of `inputs`. State that it updates is carried after the caller's values.
struct TracedBody {
  TracedBody(Trace empty, const ScanBody& body, const Vars& first, const Vars& inputs) : trace(std::move(empty)) {
    Vars carried;
    Vars slices;
    for (const Var& value : first) carried.push_back(trace.placeholder(value.type()));
    for (const Var& whole : inputs)
      trace.sliced.push_back({slices.emplace_back(trace.placeholder(slice_type(whole))), whole});
    const Graph::Body updates(trace.graph);
    const Scanned step = checked_step(trace.graph, body, carried, slices);
    for (std::size_t i = 0; i < first.size(); ++i) trace.carried.push_back({carried[i], first[i], step.carried[i]});
    for (const auto& [parameter, before, after] : updates.states()) {
      trace.carried.push_back({before, before.input(0), after});
      states.push_back(parameter);
    }
    outputs = step.outputs;
    last_node = trace.graph.node_count();
  }

  Vars initial() const {
    Vars all;
    for (const Trace::Carried& carried : trace.carried) all.push_back(carried.initial);
    return all;
  }

  Scanned close() const { return trace.close(outputs); }

  /// The same step on other values, without calling the user's code again.
  Scanned operator()(const Vars& carried, const Vars& slices) const {
    std::unordered_map<Id, Var> renamed;
    for (std::size_t i = 0; i < carried.size(); ++i) renamed[trace.carried[i].inner.id()] = carried[i];
    for (std::size_t i = 0; i < slices.size(); ++i) renamed[trace.sliced[i].inner.id()] = slices[i];
    const auto is_renamed = [&](Id value) { return renamed.contains(value); };
    const auto rename = [&](Vars vars) {
      for (Var& var : vars) var = is_renamed(var.id()) ? renamed[var.id()] : var;
      return vars;
    };
    for (Id id = trace.first_node; id < last_node; ++id) {
      const Node& node = trace.graph.node(id);
      if (std::ranges::none_of(node.inputs, is_renamed)) continue;
      const Graph::Scope scope(trace.graph, node.origin);
      Id value = node.first_output;
      for (const Var& output : trace.graph.add(node.op, rename(trace.graph.inputs_of(node)))) renamed[value++] = output;
    }
    Vars next;
    for (const Trace::Carried& one : trace.carried) next.push_back(one.next);
    return {rename(next), rename(outputs)};
  }

  Trace trace;
  Vars outputs;
  Parameters states;
  Id last_node;
};

/// For a single step, as in a stream, where a loop would cost more than its body.
Scanned inlined(const TracedBody& body) {
  Vars slices;
  for (const auto& [inner, whole] : body.trace.sliced) slices.push_back(reshape(whole, inner.shape()));
  Scanned result = body(body.initial(), slices);
  for (Var& output : result.outputs) output = reshape(output, detail::stacked(output.type(), 1).shape);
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
  const auto with_first_axes = [](const Var& x, int replaced, Shape shape) {
    for (const Index other : x.shape().slice(replaced, x.rank())) shape.push_back(other);
    return reshape(x, shape);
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
  const TracedBody traced({graph, length, options.reverse}, body, carried, inputs);
  if (length == 0) {
    Scanned nothing{carried};
    for (const Var& output : traced.outputs)
      nothing.outputs.push_back(graph.constant(Tensor(detail::stacked(output.type(), 0))));
    return nothing;
  }
  Scanned result = length == 1 ? inlined(traced) : (options.recompute ? in_chunks(traced, inputs) : traced.close());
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
