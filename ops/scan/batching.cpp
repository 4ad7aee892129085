#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/scan/batching.hpp>
#include <cotan/ops/scan/body.hpp>
#include <cotan/ops/scan/node.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

/// For an op without a rule: a loop over the samples, which stacks the needed outputs.
Vars sample_by_sample(const Node& node, const Stacks& s, const std::function<bool(Id)>& is_needed) {
  const Graph& graph = s.given(0).graph();
  const Index inputs = std::ssize(node.inputs);
  Vars varying;
  for (Index i = 0; i < inputs; ++i) {
    if (s.varies(i)) varying.push_back(s.given(i));
  }
  const auto one_sample = [&](const Vars&, const Vars& slices) {
    Vars operands;
    auto slice = slices.begin();
    for (Index i = 0; i < inputs; ++i) operands.push_back(s.varies(i) ? *slice++ : s.given(i));
    Scanned step{};
    Id value = node.first_output;
    for (const Var& output : graph.add(node.op, operands)) {
      if (is_needed(value++)) step.outputs.push_back(output);
    }
    return step;
  };
  Vars needed = scan(one_sample, {}, varying).outputs;
  for (Index i = 0; i < inputs && s.samples() == 0; ++i) {  // gradients of zero must still reach the inputs
    for (Var& output : needed) {
      if (is_floating(output.dtype()) && is_floating(s.given(i).dtype()))
        output += cast(sum_to(s.given(i), {}), output.dtype());
    }
  }
  Vars outputs(node.output_count);
  auto next = needed.begin();
  for (Id i = 0; i < node.output_count; ++i) outputs[i] = is_needed(node.first_output + i) ? *next++ : Var();
  return outputs;
}

}  // namespace

Var Batching::replacement(const Var& value) const {
  const auto found = replaced_.find(value.id());
  return found == replaced_.end() ? value : found->second;
}

Var Batching::stack_of(const Var& value, const Var& result) const {
  return broadcast_to(result, prepended(samples_, value.shape()));
}

Vars Batching::run(Id first, const Vars& outputs) {
  const Id last = graph_.node_count();
  std::unordered_set<Id> needed;
  for (const Var& output : outputs) needed.insert(output.id());
  const auto is_needed = [&](Id value) { return needed.contains(value) && !replaced_.contains(value); };
  std::vector<const Node*> live;
  for (Id id = last - 1; id >= first; --id) {
    const Node& node = graph_.node(id);
    if (std::ranges::none_of(graph_.outputs_of(node), is_needed, &Var::id)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    live.push_back(&node);
  }
  for (; !live.empty(); live.pop_back()) {
    if (std::ranges::any_of(live.back()->inputs, [&](Id input) { return replaced_.contains(input); }))
      add(*live.back(), is_needed);
  }
  Vars results;
  for (const Var& output : outputs) results.push_back(replacement(output));
  return results;
}

void Batching::add(const Node& node, const std::function<bool(Id)>& is_needed) {
  const Graph::Scope scope(graph_, node.origin);
  const Vars inputs = graph_.inputs_of(node);
  const Vars outputs = graph_.outputs_of(node);
  Vars given;
  for (const Var& input : inputs) given.push_back(replacement(input));
  const auto has_room = [](const Var& value) { return value.rank() < max_rank; };
  const auto lowering = [&]() -> std::optional<Vars> {
    const Id first = graph_.node_count();
    const std::optional<Vars> lowered = node.op->lower(inputs);
    return lowered ? std::optional(run(first, *lowered)) : std::nullopt;
  };

  std::optional<Vars> results;
  const Stacks stacks(samples_, given, types_of(inputs), types_of(outputs), lowering);
  if (types_of(given) == types_of(inputs)) {
    results = graph_.add(node.op, given);
  } else if (std::ranges::all_of(inputs, has_room) && std::ranges::all_of(outputs, has_room)) {
    results = node.op->batched(stacks);
  } else if (std::ranges::any_of(outputs, [&](const Var& y) { return is_needed(y.id()) && !has_room(y); })) {
    fail(graph_.describe(node), ": its result has no room for the axis that vmap adds");
  }
  if (!results) results = sample_by_sample(node, stacks, is_needed);

  if (results->size() != outputs.size())
    fail(graph_.describe(node), ": batched must return one Var for each output, and returned ", results->size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_needed(outputs[i].id())) continue;
    const Type& type = (*results)[i].type();
    if (type != outputs[i].type() && type != stacked(outputs[i].type(), samples_))
      fail(graph_.describe(node), ": batched returned ", type, " for ", samples_, " samples of ", outputs[i].type());
    replace(outputs[i], (*results)[i]);
  }
}

// One loop still, whose body takes all the samples.
Vars Scan::batched(const Stacks& s) const {
  const Graph& graph = s.given(0).graph();
  const std::vector<bool> varies = dependents_of([&](Id i) { return s.varies(i); }, [](const Var&) { return true; });
  Trace trace{graph, length, reverse, recompute};
  Batching batching(graph, s.samples());
  Vars of_sample;
  for (Id i = 0; i < arguments; ++i) {
    const Var& argument = of_sample.emplace_back(trace.placeholder(body.type(i)));
    const Var outer = varies[i] ? s.x(i) : s.given(i);
    const Var inner = i >= carried() + sliced
                          ? outer
                          : trace.placeholder(varies[i] ? stacked(body.type(i), s.samples()) : body.type(i));
    if (i < carried()) {
      trace.carried.push_back({inner, outer, {}});
    } else if (i < carried() + sliced) {
      trace.sliced.push_back({inner, varies[i] ? with_axis_moved(outer, 0, 1) : outer});
    }
    batching.replace(argument, inner);
  }
  const Vars values = replay(of_sample);
  const Vars of_step = batching.run(trace.first_node, values);
  for (Id i = 0; i < carried(); ++i)
    trace.carried[i].next = varies[i] ? batching.stack_of(values[next[i]], of_step[next[i]]) : of_step[next[i]];

  auto [outputs, stacks] = trace.close(of_step);
  for (std::size_t i = 0; i < values.size(); ++i)
    outputs.push_back(of_step[i].rank() > values[i].rank() ? with_axis_moved(stacks[i], 1, 0) : stacks[i]);
  return outputs;
}

}  // namespace cotan::detail_
