// A fit's checkpoint: saving it, and going on from it.
#pragma once

#include <cotan/train/detail/fingerprint.hpp>

namespace cotan::detail {

/// What steps change, under its names in a checkpoint.
TensorFile state_of(const Trained& trained);

void save(const Run& run, const Trained& trained, Fingerprint& fingerprint, const std::filesystem::path& path);

/// Returns whether there was a checkpoint. Whatever is wrong with it, or with writing the next one, is an error before
/// the model changes.
bool resume(Run& run, const Trained& trained, Fingerprint& fingerprint, const FitOptions& options);

}  // namespace cotan::detail
