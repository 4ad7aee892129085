// Small ONNX models in protobuf's text format.
#pragma once

#include <google/protobuf/text_format.h>

#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/tensors.hpp>

#include "support.hpp"

/// A model with the f32 input x and the output y, from the rest of its graph in protobuf's text format.
inline std::string model_of(const std::string& graph, int opset = 17) {
  onnx::ModelProto model;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(
      message("opset_import { version: ", opset,
              " } graph { input { name: 'x' type { tensor_type { elem_type: 1 } } } output { name: 'y' } ", graph, "}"),
      &model));
  return model.SerializeAsString();
}

inline OnnxModel imported(const std::string& graph, const ImportOptions& options = {}, int opset = 17) {
  return OnnxModel(ScratchFile(model_of(graph, opset)).path(), options);
}

inline std::string node_of(const std::string& op, const std::vector<std::string>& inputs,
                           const std::string& output = "y", const std::string& more = "") {
  std::string text = "node { op_type: '" + op + "' output: '" + output + "' " + more;
  for (const std::string& input : inputs) text += " input: '" + input + "'";
  return text + " }";
}

inline std::string floats(const char* name, const std::string& dims, const std::string& values) {
  return message("initializer { name: '", name, "' data_type: 1 dims: [", dims, "] float_data: [", values, "] }");
}
