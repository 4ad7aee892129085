#include <cotan/check/site.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>

namespace cotan::detail_ {

Subject Site::subject_of(const Function& function) const {
  const Graph own(graph.phase());
  const Graph::Scope scope(own, node->origin);
  Subject subject = traced(function, values, own, node->origin.line);
  for (std::size_t i = 0; i < active.size(); ++i) subject.sources[i].checked = active[i];
  return subject;
}

Subject Site::whole() const {
  return subject_of([&](const Vars& inputs) { return inputs[0].graph().add(op(), inputs); });
}

Subject Site::alone() const {
  Subject subject = whole();
  subject.outputs = floating(subject.outputs);
  return subject;
}

std::vector<Site> sites_of(const Subject& subject, const Device& device,
                           const std::function<bool(const Node&)>& chosen) {
  const Graph& graph = subject.graph();
  std::vector<Site> sites;
  Vars inputs;
  for_each_live(subject.outputs, [&](const Node& node) {
    if (node.inputs.empty() || !chosen(node)) return;
    sites.push_back({graph, &node});
    std::ranges::copy(graph.inputs_of(node), std::back_inserter(inputs));
  });
  if (sites.empty()) return sites;

  std::vector<Tensor> values = evaluate_all(inputs, subject.feed(), plain_options(device));
  const std::vector<bool> active = subject.active_values();
  auto next = values.begin();
  for (Site& site : sites) {
    for (const Id input : site.node->inputs) {
      site.values.push_back(std::move(*next++));
      site.active.push_back(active[input]);
    }
  }
  return sites;
}

}  // namespace cotan::detail_
