// Shapes are concrete, so a function that reads the count of steps leaves only numbers in the graph: the divisor of a
// mean, or the start of a slice from the end. To find them, it is traced again for another count. Each of its values
// then has a *twin* in that second trace.
#pragma once

#include <cotan/layers/padding/steps.hpp>
#include <unordered_map>

namespace cotan::detail_ {

class Twins {
 public:
  /// Pairs all that leads to `values`, from value number `first` on, with what leads to `others`. It pairs nothing,
  /// and returns false, unless both are the same ops.
  bool match(const Vars& values, const Vars& others, Id first);

  /// Empty if there is none.
  Var of(Id value) const;

  /// Whether that axis of x has another size in its twin.
  bool differ_along(const Var& x, int axis) const;

  /// For a node without padded inputs: whether its values depend on the count of steps. One that is merely longer, as
  /// the positions are, does not.
  bool depends_on_count(const Graph& graph, const Node& node) const;

 private:
  std::unordered_map<Id, Var> twins_;
};

}  // namespace cotan::detail_
