// What each of cotan's ops is in ONNX's operators. Those are nodes of the same graph, so that a translation can mix
// them with ordinary ops, which are translated in their turn.
#pragma once

#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/onnx/tensors.hpp>
#include <variant>

namespace cotan::detail_ {

using AttributeValue = std::variant<Index, float, Dims, std::vector<Index>, Tensor, std::string,
                                    std::vector<std::string>, onnx::GraphProto>;
using Attributes = std::vector<std::pair<const char*, AttributeValue>>;

/// It is written, and never run.
struct ExportedOp : Leaf {
  std::string type;
  Attributes attributes;
  Types outputs;
  /// The place of an optional input that is left out before others.
  std::optional<int> gap{};

  std::string name() const { return type; }
  Types setup(const Types&) const { return outputs; }
};

/// Gives one output. Every shape or list among its inputs is an i64 constant of its own, so that it can be replaced.
inline Var written(const char* type, const Vars& inputs, const Type& output, Attributes attributes = {}) {
  return apply(ExportedOp{{}, type, std::move(attributes), {output}}, inputs);
}

inline Var listed(const Graph& graph, std::span<const Index> values) {
  return graph.constant(Tensor({std::ssize(values)}, values));
}

/// The node's outputs again, one step nearer to ONNX. Leaves and loops have none, nor has what ONNX cannot express.
/// With `counts_from_shapes`, a sum that is divided by the count of its terms reads that count from the shapes. That
/// serves a count which has no one formula for all sizes, as after a slice.
std::optional<Vars> translated(const Node& node, const Graph& graph, bool counts_from_shapes);

/// The part of that for convolutions, pooling, norms and recurrences.
std::optional<Vars> translated_layer(const Node& node, const Graph& graph);

}  // namespace cotan::detail_
