// A graph remembers which of its values are padded. So a layer that is called on one is masked, also where a function
// that has the lengths does not pass them on. That function's own ops are followed, and never changed.
#pragma once

#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/layers/padding/steps.hpp>

namespace cotan::detail_ {

struct PaddedValue {
  /// What it is computed from. Each kind includes those before it, and `mask` is a `sequence_mask` of the lengths.
  enum Source : std::uint8_t { neither, lengths, mask, sequences };

  Padding padding{};
  Source source = neither;
  /// Whether the padding may hold NaN, or a token that no table has.
  bool is_raw = false;
  /// Whether a function without lengths gave it.
  bool is_masked_result = false;
  /// In place of `padding`, after an op that moves steps in an unknown way: the axes where they are. Their
  /// lengths mean nothing.
  Padding lost{};
  const Node* lost_at = nullptr;
};

/// It is found by following the nodes that lead to x.
PaddedValue padding_in(const Var& x);

void note_padding(const Var& x, PaddedValue value);

/// x as a value of its own, with these steps.
Var as_padded(const Var& x, const Steps& steps, bool is_raw = true);

/// Whether a `sequence_mask` that comes from `lengths` is applied along axis 1 of x, on the way to these outputs.
bool is_masked_by(const Var& x, const Var& lengths, const Vars& outputs);

/// During its lifetime no earlier value of the graph counts as padded.
class PaddingForgotten {
 public:
  explicit PaddingForgotten(const Graph& graph);
  PaddingForgotten(const PaddingForgotten&) = delete;
  PaddingForgotten& operator=(const PaddingForgotten&) = delete;
  ~PaddingForgotten();

 private:
  Graph graph_;
  std::shared_ptr<KnownPadding> outer_;
};

/// During its lifetime a function can be called only to see its nodes. It creates no parameter and declares no update.
class Rehearsal {
 public:
  explicit Rehearsal(const Graph& graph);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal();

  /// Lets this call take the place of an earlier one, which has taken its share of a shard's draws.
  void keep() { transaction_.commit(); }

 private:
  Graph graph_;
  Graph::Transaction transaction_;
  PaddingForgotten forgotten_;
  bool outer_;
};

/// Whether the op can make NaN or infinity of harmless padding, as log does of zeros.
bool may_spoil_padding(const OpPtr& op);

}  // namespace cotan::detail_
