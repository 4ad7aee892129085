// The safetensors format: named tensors, and some text.
#pragma once

#include <cotan/engine/tensor.hpp>
#include <filesystem>
#include <map>

namespace cotan {

struct TensorFile {
  std::map<std::string, Tensor> tensors{};
  std::map<std::string, std::string> metadata{};

  /// An error if there is no such tensor.
  const Tensor& operator[](const std::string& name) const&;
  Tensor operator[](const std::string& name) const&& { return (*this)[name]; }  // a reference would dangle
};

/// Integers of any width become i64. The header may have up to 100 MB, and the tensors must fill the rest exactly.
/// A tensor that differs from its checksum is an error. Checkpoints and table models are written with checksums.
TensorFile read_safetensors(const std::filesystem::path& path);

/// Like all of cotan's writers it is atomic: after a crash or an error the path holds the old file or the whole new
/// one.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file);

}  // namespace cotan
