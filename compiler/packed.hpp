// The ops that the pass `pack` leaves: one rearranges weights as a target's Packing says, and one reads the result.
#pragma once

#include <cotan/compiler/target.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/matmul.hpp>

namespace cotan::detail_ {

struct Pack {
  Packing packing;
  /// One of the ops that it is for, and the types that its inputs had.
  OpPtr reader;
  Types operands;

  static std::string name() { return "pack"; }
  Types setup(const Types&) const { return {packing.type}; }
  bool operator==(const Pack& other) const { return packing == other.packing; }
};

/// `op`, with its weights packed.
struct Packed {
  OpPtr op;
  Packing packing;
  Type weights;

  std::string name() const { return op->name(); }
  Types setup(const Types& inputs) const { return op->setup(unpacked(inputs)); }
  AxisRules axes(const Types& in, const Types& out) const {
    AxisRules rules = op->axes(unpacked(in), out).value();
    std::erase_if(rules, [&](const AxisRule& rule) { return rule.inputs[packing.input] != AxisRule::none; });
    return rules;
  }
  Packed resized(const Types& out) const {
    const OpPtr other = op->resized(out);
    return {other ? other : op, packing, weights};
  }
  bool operator==(const Packed& other) const {
    return op->equals(*other.op) && packing == other.packing && weights == other.weights;
  }

  Types unpacked(Types inputs) const {
    inputs[packing.input] = weights;
    return inputs;
  }
};

/// A matrix product or a convolution, packed or not.
inline bool is_contraction(const OpPtr& op) {
  return op_cast<Packed>(op) != nullptr || op_cast<MatMul>(op) != nullptr || op_cast<Convolution>(op) != nullptr;
}

}  // namespace cotan::detail_
