// Writing the nodes of a graph as ONNX's, for fixed sizes.
#pragma once

#include <cotan/engine/graph.hpp>
#include <cotan/io/onnx/translate.hpp>
#include <map>
#include <unordered_map>

namespace cotan::detail_ {

constexpr Index written_opset = 19;

struct ExportedGraph {
  /// With its nodes, inputs and outputs, but no initializers yet.
  onnx::GraphProto graph;
  std::map<std::string, Parameter> initializers;
  /// Those that come from an imported model which refuses to train them.
  std::set<std::string> in_doubt;
  /// Of every value, in loops too.
  std::unordered_map<std::string, Shape> shapes;
  /// What the constants of the graph that it was written from took, needed or not.
  Index constant_bytes = 0;
};

using NamedVars = std::vector<std::pair<std::string, Var>>;

/// See `translated` for the last argument.
ExportedGraph write_graph(const NamedVars& inputs, const NamedVars& outputs, bool counts_from_shapes = false);

onnx::NodeProto& add_node(onnx::GraphProto& graph, const std::string& type, const std::vector<std::string>& inputs,
                          const std::vector<std::string>& outputs, const Attributes& attributes = {});

}  // namespace cotan::detail_
