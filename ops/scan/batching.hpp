// Turns nodes that were built for one sample into nodes for a stack of samples.
#pragma once

#include <cotan/engine/op.hpp>
#include <unordered_map>

namespace cotan::detail_ {

class Batching {
 public:
  Batching(Graph graph, Index samples) : graph_(std::move(graph)), samples_(samples) {}

  /// Says what takes a value's place: its stack, or a value that all samples share.
  void replace(const Var& value, const Var& by) { replaced_[value.id()] = by; }

  /// The same for `outputs`. The nodes from number `first` are all that can lie between those and the replaced values.
  Vars run(Id first, const Vars& outputs);

  /// The stack for a value, from what `run` gave for it.
  Var stack_of(const Var& value, const Var& result) const;

 private:
  Var replacement(const Var& value) const;
  void add(const Node& node, const std::function<bool(Id value)>& is_needed);

  Graph graph_;
  Index samples_;
  std::unordered_map<Id, Var> replaced_;
};

}  // namespace cotan::detail_
