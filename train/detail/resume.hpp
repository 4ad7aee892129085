// A fit's checkpoint: saving it, and going on from it.
#pragma once

#include <cotan/train/detail/fingerprint.hpp>

namespace cotan::detail {

/// What steps change, under its names in a checkpoint.
TensorFile state_of(const Trained& trained);

void save(const Run& run, const Trained& trained, std::optional<Fingerprint>& fingerprint,
          const std::filesystem::path& path);

/// Returns whether there was a checkpoint. Whatever is wrong with it, or with writing the next one, is an error before
/// the model changes. A run that began without a fingerprint stays without, since what it began with is unknown: its
/// shapes are tried on `batch`, if there is one.
bool resume(Run& run, const Trained& trained, std::optional<Fingerprint>& fingerprint,
            const std::optional<Dataset>& batch, const FitOptions& options, Line line);

}  // namespace cotan::detail
