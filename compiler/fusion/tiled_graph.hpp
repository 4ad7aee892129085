// Rebuilds a graph, with a scan over tiles for each chain of tileable nodes.
#pragma once

#include <cotan/compiler/fusion/tileable.hpp>

namespace cotan::detail {

class TiledGraph {
 public:
  explicit TiledGraph(const Graph& source);

  /// Nodes are those of the source. What they read from outside the chain must have been added.
  void add_node(Id id);
  void add_chain(const std::vector<Id>& chain, Index tiles);

  /// What a value of the source has become.
  Var operator[](Id value) const { return target_.var(renamed_[value]); }

 private:
  struct Body;

  /// For a value that a chain has made cheaply from one tensor in memory, as the activation of a norm is. A later
  /// chain makes it again, so that it need not be stored.
  struct Recipe {
    Id from = -1;
    Index rows = 0;  // which the count of tiles must divide
    int cost = 0;    // in additions
  };

  Tileable tiling_of(const Node& node) const { return tileable(source_, node).value(); }
  void rename(const Node& node, const Vars& outputs);
  void include(Body& body, Id id) const;
  void note_recipe(const Node& node, const Body& body);
  Vars add_scan(Body& body) const;
  void add_to_body(const Graph& graph, Body& body, const Node& node) const;

  Graph source_, target_;
  std::vector<Id> renamed_;      // each value
  std::vector<Recipe> recipes_;  // likewise
};

}  // namespace cotan::detail
