// A body is traced in the graph round it, on placeholders, so that it can use that graph's Vars and layers as any other
// code does. Afterwards the nodes that change from step to step are copied into a graph of their own.
#pragma once

#include <cotan/ops/scan.hpp>

namespace cotan::detail_ {

struct Trace {
  /// `inner` is what the body reads. It is a placeholder, or any other value of the body, which is then not computed.
  struct Carried {
    Var inner, initial, next;
  };
  struct Sliced {
    Var inner, whole;
  };

  Graph graph;
  Index length;  ///< at least 1
  bool reverse;
  /// See Scan. Nothing moves out of such a loop, since it would be kept for all steps.
  bool recompute = false;
  /// The function that the user called.
  const char* name = "scan";
  /// The body's nodes are those from here on.
  Id first_node = graph.node_count();
  std::vector<Carried> carried{};
  std::vector<Sliced> sliced{};

  Var placeholder(const Type& type) const;

  /// Adds the loop. Work that does not depend on the carried values moves out of it: what is the same in each step is
  /// done once, and the products of slices become one large product.
  Scanned close(const Vars& outputs) const;
};

}  // namespace cotan::detail_
