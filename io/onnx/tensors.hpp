// Tensors and dtypes, to and from ONNX's.
#pragma once

#include <onnx/onnx_pb.h>

#include <cotan/engine/tensor.hpp>
#include <filesystem>
#include <optional>
#include <set>

namespace cotan::detail_ {

/// int32 is read as i64. Narrower integers would wrap round differently, so they have no dtype.
std::optional<DType> dtype_from_onnx(Index code);
int dtype_to_onnx(DType dtype);
std::string onnx_dtype_name(Index code);

/// External data is read from the folder of the file `model`, and refused without one.
Tensor from_onnx(const onnx::TensorProto& proto, const std::filesystem::path& model = {});
onnx::TensorProto to_onnx(const Tensor& tensor);

/// Whether it has elements, all with the same bits.
bool is_one_number(const Tensor& tensor);

/// `what` names the kind of message in an error.
void read_message(const std::filesystem::path& path, google::protobuf::MessageLite& message, const char* what);

}  // namespace cotan::detail_
