// Adding the nodes of one of a file's graphs to a cotan graph.
#pragma once

#include <cotan/io/onnx/operators.hpp>

namespace cotan::detail_ {

/// The values of a graph, by name. A subgraph has a builder of its own, and sees the values of those round it.
class OnnxBuilder {
 public:
  /// What one call of a model works with.
  struct Call {
    Index opset;
    const OnnxSettings& settings;
    const std::map<std::string, Parameter>& weights;
    const Vars& arguments;
  };

  explicit OnnxBuilder(const Call& call) : call_(call) {}

  void set(const std::string& name, const Var& value) { values_[name] = value; }

  /// Gives its outputs. Its inputs must be set.
  Vars build(const onnx::GraphProto& graph);

  /// The same for a subgraph. With `taken`, it is a branch that runs in any case: where that is false, it changes no
  /// state and passes no gradient, not even NaN.
  Vars build_inside(const onnx::GraphProto& graph, const Vars& inputs, const Var& taken) const;

 private:
  Var get(const std::string& name) const;
  void add_node(const onnx::NodeProto& proto);
  void update(const Parameter& state, Var value) const;

  const Call& call_;
  const OnnxBuilder* outer_ = nullptr;
  Var taken_;
  std::map<std::string, Var> values_{{"", Var()}};
};

}  // namespace cotan::detail_
