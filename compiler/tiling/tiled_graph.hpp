// Rebuilds a graph, with one node for each chain.
#pragma once

#include <cotan/compiler/tiling/body.hpp>
#include <map>

namespace cotan::detail_ {

class TiledGraph {
 public:
  TiledGraph(const Vars& roots, Compilation how);

  /// Nodes are those of the roots' graph. What they read from outside the chain must have been added.
  void add_node(const Node& node);
  void add_chain(const Chain& chain);

  /// What a value of that graph has become.
  Var operator[](Id value) const { return rebuilt_.var(renamed_[value]); }

 private:
  /// A tensor's tiles one after the other, and where each starts, in elements. That is the tensor's own order unless
  /// its memory runs through the axis more than once, as [steps, samples] does through the samples.
  struct TileMajor {
    Var tiles;
    std::vector<Index> starts;
    Index repeats = 1;
  };

  /// Makes each output of the boundary from its tiles' results.
  void put_together(const Chain& chain, const Boundary& boundary, const std::vector<TileMajor>& results);
  TileMajor in_tile_order(const Var& whole, AxisPlace place, const Chain& chain) const;
  Var whole_of(const TileMajor& laid_out, const Type& type);

  Graph source_, rebuilt_;
  Compilation body_how_;
  std::vector<Id> renamed_, readers_;  // of each value
  std::map<Id, TileMajor> laid_out_;   // by the value of the new graph that was put together from each
};

}  // namespace cotan::detail_
