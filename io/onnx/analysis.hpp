// Checking a model before anything is built from it, and finding what each of its values is used for.
#pragma once

#include <cotan/io/onnx/tensors.hpp>
#include <set>

namespace cotan::detail_ {

std::vector<const onnx::GraphProto*> subgraphs_of(const onnx::NodeProto& node);

/// The inputs of all nodes and the outputs, in subgraphs too.
std::set<std::string> names_read(const onnx::GraphProto& graph);

/// Each set holds names of values, those inside subgraphs included.
struct ModelAnalysis {
  /// An inconsistent model is an error, and so is one with unsupported parts, which it lists.
  explicit ModelAnalysis(const onnx::ModelProto& model);

  Index opset = 0;
  /// The values that decide a shape or an attribute.
  std::set<std::string> static_inputs;
  /// Those that the condition of an If comes from.
  std::set<std::string> conditions;
  /// Those that serve as running statistics, as limits or exponents, and as ordinary operands.
  std::set<std::string> statistics, limits_and_exponents, operands;
  /// The operands that their operator calls a weight or a bias, and what is added to a product with a weight.
  std::set<std::string> layer_weights;
  /// What a recurrence or a scatter starts from, and what OneHot fills in.
  std::set<std::string> fill_values;
  /// What is subtracted or divided by, and what scales such a difference.
  std::set<std::string> normalizers;
  /// The weights of layers that subgraphs store.
  std::set<std::string> inner_weights;

 private:
  /// Walks backwards, so that a value's uses are known before those of what it is made from.
  void note_uses(const onnx::GraphProto& graph);
  void note_operand(const onnx::NodeProto& node, int i);
};

}  // namespace cotan::detail_
