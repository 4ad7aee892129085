// Rebuilds a graph, with one node for each chain.
#pragma once

#include <cotan/compiler/tiling/body.hpp>
#include <map>

namespace cotan::detail {

class TiledGraph {
 public:
  TiledGraph(const Vars& roots, const Compilation& how);

  /// Nodes are those of the roots' graph. What they read from outside the chain must have been added.
  void add_node(const Node& node);
  void add_chain(const Chain& chain);

  /// What a value of that graph has become.
  Var operator[](Id value) const { return target_.var(renamed_[value]); }

 private:
  /// A tensor's tiles one after the other, and where each starts, in elements. That is the tensor's own order unless
  /// its memory runs through the axis more than once, as [steps, samples] does through the samples.
  struct Stack {
    Var tiles;
    std::vector<Index> starts;
    Index repeats = 1;
  };

  /// Makes each output of the boundary from the stack of its tiles' results.
  void put_together(const Chain& chain, const Boundary& boundary, const std::vector<Stack>& stacks);
  Stack stack_of(const Var& whole, Place place, const Chain& chain) const;
  Var whole_of(const Stack& stack, const Type& type);

  Graph source_, target_;
  Compilation body_how_;
  std::vector<Id> renamed_, readers_;  // of each value
  std::map<Id, Stack> stacks_;         // by the value of the target that was put together from each
};

}  // namespace cotan::detail
