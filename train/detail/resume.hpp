// A fit's checkpoint: saving it, and going on from it.
#pragma once

#include <cotan/train/detail/run.hpp>

namespace cotan::detail {

/// What a fit changes.
struct Trained {
  const Layer& model;
  const Optimizer& optimizer;
  const std::optional<WeightAverage>& average;
};

/// Under its names in a checkpoint.
TensorFile state_of(const Trained& trained);

void save(const Run& run, const Trained& trained, const std::filesystem::path& path);

/// Returns whether there was a checkpoint. Whatever is wrong with it, or with writing the next one, is an error before
/// the model changes.
bool resume(Run& run, const Trained& trained, const std::function<Dataset()>& any_batch, const FitOptions& options,
            Line line);

}  // namespace cotan::detail
