// What each ONNX operator means in cotan's ops.
#pragma once

#include <cotan/io/onnx/tensors.hpp>
#include <cotan/ops/random.hpp>
#include <map>

namespace cotan::detail_ {

class OnnxBuilder;

/// What holds for all the nodes of a file.
struct OnnxSettings {
  /// See ImportOptions.
  bool train_norms = false;
  bool from_pytorch = false;
  Random random{};
};

/// A node of the file, with its inputs as Vars.
struct OnnxNode {
  const onnx::NodeProto& proto;
  Index opset;
  Graph graph;
  /// One that is left out is empty.
  Vars inputs;
  const OnnxSettings& settings;
  const OnnxBuilder& builder;
  /// For a batch norm, whether its running statistics are frozen.
  bool frozen = false;

  /// An input that must be there, and one that need not.
  const Var& x(int i = 0) const;
  Var optional(int i) const { return i < std::ssize(inputs) ? inputs[i] : Var(); }
  /// The value of an input that decides a shape or an attribute.
  std::optional<Tensor> known(int i) const;
  /// The same for one that must be there, and be a single number.
  Index whole_number(int i) const;

  const onnx::AttributeProto* attribute(std::string_view name) const;
  Index integer(std::string_view name, std::optional<Index> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  double number(std::string_view name, double fallback) const;
  std::string text(std::string_view name, const std::string& fallback) const;
  /// From the attribute, or else from the input that later opsets moved it to.
  std::optional<std::vector<Index>> integers(std::string_view name, int input = -1) const;
  /// The same for a list with up to one entry an axis. Without a fallback it must be there.
  Dims dims(std::string_view name, int input = -1, const std::optional<Dims>& fallback = {}) const;
};

struct OnnxAttribute {
  OnnxAttribute(const char* given, std::initializer_list<std::string_view> texts = {}) : name(given), choices(texts) {}

  std::string_view name;
  /// For text, all that it may be.
  std::vector<std::string_view> choices;
};

struct OnnxOperator {
  std::function<Vars(const OnnxNode&)> build;
  /// The attributes that `build` knows.
  std::vector<OnnxAttribute> attributes{};
  /// The inputs whose values must be known when the graph is built.
  std::vector<int> static_inputs{};
  int most_outputs = 1;
};

using OnnxOperators = std::map<std::string, OnnxOperator, std::less<>>;

const OnnxOperators& onnx_operators();

}  // namespace cotan::detail_
