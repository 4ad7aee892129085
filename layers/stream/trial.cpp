#include <cotan/engine/detail/context.hpp>
#include <cotan/layers/stream/trial.hpp>
#include <cotan/ops/samples/resized.hpp>
#include <cotan/ops/scan/trace.hpp>
#include <set>

namespace cotan::detail_ {

Trial::Trial(const Function& model, const Vars& block, const std::vector<std::optional<Type>>& longer)
    : first_node(block[0].graph().node_count()) {
  const Graph& graph = block[0].graph();
  const Trace trace{.graph = graph, .length = 1, .reverse = false, .name = "a streamed layer"};
  for (std::size_t i = 0; i < block.size(); ++i) {
    const auto first = static_cast<std::size_t>(std::ranges::find(block, block[i].id(), &Var::id) - block.begin());
    const std::optional<Type>& type = longer[i];
    inputs.push_back(first < i ? inputs[first] : type ? trace.placeholder(*type) : block[i]);
  }
  const Graph::Scope scope(graph, graph.origin());
  const Graph::Body body(graph);
  const Setting tracing(context_of(graph).is_trial, true);
  outputs = model(inputs);
  updates = body.states();
}

Vars Trial::roots() const {
  Vars all = outputs;
  for (const Graph::Body::State& update : updates) all.push_back(update.after);
  return all;
}

void refuse_stream(const Node& node, std::string_view reason) {
  fail(node.origin, node.op->name(), ": it cannot run in a stream: ", reason);
}

void require_same_stream(const Vars& one, const Vars& other) {
  struct Pair {
    Var a, b;
    const Node* reader;
  };
  constexpr const char* reason = "it depends on the length of the whole sequence";
  std::vector<Pair> pending;
  for (std::size_t i = std::min(one.size(), other.size()); i-- > 0;)
    pending.push_back({one[i], other[i], &one[i].node()});
  std::set<std::pair<Id, Id>> seen;
  while (!pending.empty()) {
    const auto [a, b, reader] = pending.back();
    pending.pop_back();
    if (a.is(b) || !seen.emplace(a.id(), b.id()).second) continue;
    const Node& node = a.node();
    if (a.type() != b.type() || a.id() - node.first_output != b.id() - b.node().first_output ||
        node.inputs.size() != b.node().inputs.size() || !is_resized(node.op, b.graph(), b.node()))
      refuse_stream(node.inputs.empty() ? *reader : node, reason);
    for (Index i = 0; i < std::ssize(node.inputs); ++i) pending.push_back({a.input(i), b.input(i), &node});
  }
  if (one.size() != other.size()) refuse_stream(one[0].node(), reason);
}

}  // namespace cotan::detail_
