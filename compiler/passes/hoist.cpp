// Moves what is the same in every step out of a loop's body, into the graph round the loop.
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>

namespace cotan::detail_ {
namespace {

/// Two bodies of one node, as for tiles of two sizes, share what they both need.
Vars add_unless_among(const Vars& known, const Node& node, const Vars& operands) {
  const Graph& graph = known[0].graph();
  for (const Var& var : known) {
    if (std::ranges::equal(var.node().inputs, operands, {}, {}, &Var::id) && var.node().op->equals(*node.op))
      return graph.outputs_of(var.node());
  }
  const Graph::Scope scope(graph, node.origin);
  return graph.add(node.op, operands);
}

}  // namespace

Computation with_constants_inside(const Computation& body, const Vars& inputs) {
  std::vector<OpPtr> constants(body.graph().value_count());
  for (Index i = *body.varying; i < std::ssize(inputs); ++i) {
    if (made_by<Constant>(inputs[i]) != nullptr) constants[body.inputs[i].id()] = inputs[i].node().op;
  }
  const Graph rebuilt = empty_like(body.graph());
  Vars unread(constants.size());
  Computation result = body.with_roots(transform(body.roots(), rebuilt, [&](const Node& node, const Vars& operands) {
    Vars outputs = rebuilt.add(node.op, operands);
    if (!constants[node.first_output]) return outputs;
    unread[node.first_output] = outputs[0];
    return rebuilt.add(constants[node.first_output], {});
  }));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const Var& input = unread[body.inputs[i].id()]; input.has_value()) result.inputs[i] = input;
  }
  return result;
}

Computation hoist(const Computation& body, Vars& inputs) {
  const Graph& source = body.graph();
  const std::vector<std::optional<Stage>> stages = body.stages();
  const auto moves = [&](const Node& node) {
    return !node.inputs.empty() && stages[source.producer(node.first_output)] == Stage::prologue;
  };
  if (!has_node(source, moves)) return body;

  Vars outside(source.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) outside[body.inputs[i].id()] = inputs[i];
  const Graph rebuilt = empty_like(source);
  Vars captured;
  Computation result = body.with_roots(transform(body.roots(), rebuilt, [&](const Node& node, const Vars& operands) {
    if (!moves(node)) return rebuilt.add(node.op, operands);
    Vars given;
    for (const Var& input : source.inputs_of(node))
      given.push_back(outside[input.id()].has_value() ? outside[input.id()]
                                                      : add_unless_among(inputs, input.node(), {})[0]);
    Vars outputs;
    for (const Var& hoisted : add_unless_among(inputs, node, given)) {
      outside[node.first_output + outputs.size()] = inputs.emplace_back(hoisted);
      outputs.push_back(captured.emplace_back(rebuilt.input("hoisted", hoisted.shape(), hoisted.dtype())));
    }
    return outputs;
  }));
  result.inputs.insert(result.inputs.end(), captured.begin(), captured.end());
  return result;
}

}  // namespace cotan::detail_
