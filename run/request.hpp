// What the caller of `compile` asks for, in the caller's graph.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/run/program.hpp>

namespace cotan::detail {

struct Request {
  /// It adds the backward pass to the graph, so the caller holds the graph's lock.
  Request(const Vars& outputs, const CompileOptions& options);

  /// The computation, with more updates before the graph's own.
  Computation with(const std::vector<Update>& earlier) const;

  Graph graph;
  Vars wrt;
  Vars inputs;
  Vars seeds;
  Computation computation;

 private:
  void differentiate(Unreached unreached);
};

}  // namespace cotan::detail
