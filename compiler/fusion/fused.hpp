// The op of a fused step: a loop, which may be the epilogue of a product, a convolution or a norm. Fusion comes after
// differentiation, so it has no gradient.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/compiler/target.hpp>
#include <cotan/engine/apply.hpp>
#include <cotan/ops/math/loop.hpp>

namespace cotan::detail_ {

struct FusedPart {
  OpPtr op;
  Origin origin;
};

struct Fused {
  Loop loop{};
  Types outputs{};
  /// The user's nodes that it stands for.
  std::vector<FusedPart> parts{};
  /// Whether it belongs to the prologue.
  bool invariant = false;
  /// The outputs of which an earlier step has written other regions, each with the input that brings those.
  std::vector<Alias> continued{};

  /// An op whose inputs and outputs are this one's first. It calls the loop on each block of its first output as it
  /// finishes that.
  OpPtr head{};
  Types head_inputs{};
  Types head_outputs{};
  /// Whether nothing but the loop reads that first output.
  bool head_result_is_private = false;

  std::string name() const;
  Types setup(const Types&) const { return outputs; }
  bool operator==(const Fused& other) const;
};

/// What a fused op stands for, in order. Any other op has no parts.
std::span<const FusedPart> parts_of(const OpPtr& op);

/// A step of the fused graph, with the tensors of the graph before it as operands: a node as it was, or a Fused.
struct FusedStep {
  const Node* node = nullptr;
  std::optional<Fused> fused{};
  std::vector<Id> inputs{};
  std::vector<Id> outputs{};
  Stage stage = Stage::forward;
};

}  // namespace cotan::detail_
