// What the caller of `compile` asks for, in the caller's graph.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/run/program.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::detail_ {

struct Request {
  /// It adds the backward pass to the graph, so the caller holds the graph's lock.
  Request(const Vars& outputs, const CompileOptions& options);

  /// The computation with more updates before the graph's own: as it runs, and as an exporter gets it.
  Computation with_kernels(const StepUpdates& earlier) const { return with(earlier.kernels, updates_.kernels); }
  Computation with_plain(const StepUpdates& earlier) const { return with(earlier.plain, updates_.plain); }

  Graph graph;
  Vars wrt;
  Vars inputs;
  Vars seeds;
  Computation computation;

 private:
  void differentiate(Unreached unreached);
  Computation with(const std::vector<Update>& earlier, const std::vector<Update>& own) const;

  StepUpdates updates_;
};

}  // namespace cotan::detail_
