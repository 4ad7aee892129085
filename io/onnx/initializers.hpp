// An ONNX file holds weights, buffers and constants alike as initializers. This tells them apart again.
#pragma once

#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/doubts.hpp>

namespace cotan::detail {

struct Initializers {
  /// Takes them out of the graph. External data is beside the file `model`.
  Initializers(onnx::ModelProto& file, const Survey& survey, const std::filesystem::path& model,
               const ImportOptions& options);

  std::map<std::string, Tensor> constants;
  /// The weights and the state.
  std::map<std::string, Parameter> parameters;
  /// Those that the options do not settle.
  Doubts doubts;
};

}  // namespace cotan::detail
