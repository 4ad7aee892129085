// The ops that would read padding, each built again so that a sample's result is what it would be alone.
#pragma once

#include <cotan/layers/padding/steps.hpp>

namespace cotan::detail_ {

/// A node with padded inputs, in the course of being built again.
struct PaddedNode {
  const Graph& graph;
  const Node& node;
  /// What has taken the place of each input, and its padding.
  Vars inputs;
  std::vector<Padding> paddings;
  std::vector<Way> ways;

  /// The node on `inputs`: itself, unless one of them has changed.
  Vars added() const;
};

struct Masked {
  Vars outputs;
  std::vector<Padding> paddings;
  /// After a reduction, in f64: how many real elements each result is of. It broadcasts to the outputs.
  Var count{};
};

/// Nothing if the op mixes steps in a way that no mask mends. `is_read` says which outputs matter.
std::optional<Masked> masked_op(PaddedNode padded, const std::function<bool(Id value)>& is_read);

/// A custom op may say nothing of its axes. It needs no mask if it `seems_to_keep` each padded axis.
std::optional<Masked> tried_on_parts(const PaddedNode& padded);

/// Whether the node is a pool whose one window is all the steps.
bool is_pool_of_all_steps(const PaddedNode& padded);
/// That pool, with each sample's own steps as its window.
Masked pool_of_all_steps(PaddedNode padded);

/// The last real step, in the shape of x with that axis as 1. It is zeros for a sample without steps.
Var last_real_step(const Var& x, const Steps& steps);

}  // namespace cotan::detail_
