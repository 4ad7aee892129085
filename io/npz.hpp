// NumPy's .npz format, which is a zip archive of .npy files. It is an optional part: link cotan::npz.
#pragma once

#include <cotan/engine/tensor.hpp>
#include <filesystem>
#include <map>

namespace cotan {

struct NpzOptions {
  /// For writing, as numpy.savez_compressed does.
  bool compressed = false;
  /// For reading: the most that the arrays may unpack to.
  Index max_bytes = Index{1} << 33;
};

/// The arrays by name, each as `read_npy` gives it. One of text or objects is an error that names it.
std::map<std::string, Tensor> read_npz(const std::filesystem::path& path, const NpzOptions& options = {});

void write_npz(const std::filesystem::path& path, const std::map<std::string, Tensor>& arrays,
               const NpzOptions& options = {});

}  // namespace cotan
