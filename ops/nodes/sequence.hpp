// The op behind `sequence_mask`.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

/// Only a stream's trial has this node, since a stream is given the lengths of each block. Other graphs get its
/// lowering.
struct SequenceMask {
  Index steps;

  static std::string name() { return "sequence_mask"; }
  Types setup(const Types& inputs) const { return {{DType::boolean, {inputs[0].size(), steps}}}; }
  Vars lower(const Vars& inputs) const;
  bool operator==(const SequenceMask&) const = default;
};

}  // namespace cotan::detail_
