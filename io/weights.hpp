// A model's parameters and running state in a safetensors file, under the names and in the layouts of PyTorch's
// state_dict.
#pragma once

#include <cotan/io/safetensors.hpp>
#include <cotan/layers/layer.hpp>

namespace cotan {

/// A shared parameter is there under each of its paths.
TensorFile weights_of(const Layer& model);
void save_weights(const Layer& model, const std::filesystem::path& path);

struct LoadOptions {
  /// Loads what fits and reports the rest, rather than failing.
  bool partial = false;
  /// Reads only the tensors whose names start with this, as if it were not there.
  std::string prefix{};
  /// Floats are converted to their parameter's dtype. One that has no value yet takes this, or else the file's.
  std::optional<DType> dtype{};
};

/// The names of what was not loaded.
struct LoadReport {
  std::vector<std::string> missing{}, extra{}, misshapen{};
};

/// Works before the model has its shapes too. Unless loading is partial, a missing, extra or misshapen tensor is an
/// error that lists them all, and the model is untouched. A checkpoint counts as a file of its model's weights,
/// which under early stopping are those of the best epoch.
LoadReport load_weights(const Layer& model, const TensorFile& file, const LoadOptions& options = {});
LoadReport load_weights(const Layer& model, const std::filesystem::path& path, const LoadOptions& options = {});

namespace detail_ {
/// The same for any named parameters.
LoadReport load_parameters(const Parameters& parameters, const TensorFile& file, const LoadOptions& options = {});
}  // namespace detail_

}  // namespace cotan
