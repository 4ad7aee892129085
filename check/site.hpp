// A node taken out of its graph, so that a check sees its op and nothing else.
#pragma once

#include <cotan/check/subject.hpp>

namespace cotan::detail_ {

/// A node with the values that its inputs had in a subject.
struct Site {
  Graph graph;
  const Node* node;
  std::vector<Tensor> values{};
  /// For each input, whether it depends on what is checked.
  std::vector<bool> active{};

  const OpPtr& op() const { return node->op; }
  Types input_types() const { return graph.input_types(*node); }
  Types output_types() const { return graph.output_types(*node); }

  /// A function of the values, in a graph of its own. The active ones are checked.
  Subject subject_of(const Function& function) const;
  /// The node as a subject, with all its outputs.
  Subject whole() const;
  /// The same with only its floating-point outputs, which can have gradients.
  Subject alone() const;
};

/// The subject's nodes that are `chosen`, in order.
std::vector<Site> sites_of(const Subject& subject, const Device& device,
                           const std::function<bool(const Node&)>& chosen);

}  // namespace cotan::detail_
