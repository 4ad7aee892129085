// A user's function, traced once on placeholders for the slices of its inputs.
#pragma once

#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan/trace.hpp>

namespace cotan::detail_ {

/// The type of one entry of the first axis.
inline Type slice_type(const Var& whole) { return {whole.dtype(), whole.shape().slice(1, whole.rank())}; }

/// Traces the body on the first axis of `inputs`. State that it updates is carried after the caller's values.
struct TracedBody {
  TracedBody(Trace empty, const ScanBody& body, const Vars& first, const Vars& inputs);

  Vars initial() const;
  Scanned close() const { return trace.close(outputs); }

  /// The same step on other values, without calling the user's code again.
  Scanned operator()(const Vars& carried, const Vars& slices) const;

  Trace trace;
  Vars outputs;
  Parameters states;
  Id last_node;
};

}  // namespace cotan::detail_
